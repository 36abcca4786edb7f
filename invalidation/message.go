package invalidation

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
)

const (
	version    = 1
	headerSize = 18
	numberSize = 16
)

// Kind says what a Message is about.
type Kind byte

// The kinds. A receiver treats one that it does not know as a lost message.
const (
	Keys     Kind = 'K' // the keys in Items, of Cache, have changed
	Void     Kind = 'V' // the control record voids the scopes in Items
	NewEpoch Kind = 'N' // every entry is void
	Wake     Kind = 'W' // the keys in Items, of Cache, are free; nothing was invalidated
	Echo     Kind = 'E' // an instance's own heartbeat, numbered by Request
	Ack      Kind = 'A' // Origin has applied Request
)

// Message is what travels on the bus.
type Message struct {
	Kind    Kind
	Origin  uint64 // the sending instance
	Request uint64 // for Keys and Void: if not zero, members of the roster answer with an Ack
	Cache   string
	Items   []string
	// Numbers follow as 16 decimal digits each, so that the script that publishes can add its own.
	// Keys: the writer's count in the history; for a NoLoader cache, then the write's time and the checksum
	// of what it stored. Void: that count, the epoch, the counter before and after.
	// Echo: when it was sent. Wake: 1 if a load has failed.
	Numbers []int64
}

// Number returns one of Numbers, or zero if there are fewer.
func (m *Message) Number(i int) int64 {
	if i < len(m.Numbers) {
		return m.Numbers[i]
	}
	return 0
}

// Encode returns the message's bytes.
func (m *Message) Encode() []byte {
	b := append(make([]byte, 0, 64), version, byte(m.Kind))
	b = binary.BigEndian.AppendUint64(b, m.Origin)
	b = binary.BigEndian.AppendUint64(b, m.Request)
	b = appendText(b, m.Cache)
	b = binary.AppendUvarint(b, uint64(len(m.Items)))
	for _, item := range m.Items {
		b = appendText(b, item)
	}
	for _, n := range m.Numbers {
		b = fmt.Appendf(b, "%016d", n)
	}
	return b
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

var errMalformed = errors.New("malformed message on the bus")

// Decode is the inverse of Encode.
func Decode(payload string) (Message, error) {
	if len(payload) < headerSize || payload[0] != version {
		return Message{}, errMalformed
	}
	b := []byte(payload)
	m := Message{Kind: Kind(b[1]), Origin: binary.BigEndian.Uint64(b[2:]), Request: binary.BigEndian.Uint64(b[10:])}
	r := reader{rest: b[headerSize:]}
	m.Cache = r.text()
	for n := r.length(); n > 0 && !r.failed; n-- {
		m.Items = append(m.Items, r.text())
	}
	if r.failed || len(r.rest)%numberSize != 0 {
		return Message{}, errMalformed
	}
	for rest := payload[len(payload)-len(r.rest):]; rest != ""; rest = rest[numberSize:] {
		n, err := strconv.ParseUint(rest[:numberSize], 10, 63)
		if err != nil {
			return Message{}, errMalformed
		}
		m.Numbers = append(m.Numbers, int64(n))
	}
	return m, nil
}

type reader struct {
	rest   []byte
	failed bool
}

// length reads a count that the remaining bytes can hold.
func (r *reader) length() int {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 || n > uint64(len(r.rest)-size) {
		r.failed = true
		return 0
	}
	r.rest = r.rest[size:]
	return int(n)
}

func (r *reader) text() string {
	n := r.length()
	text := string(r.rest[:n])
	r.rest = r.rest[n:]
	return text
}
