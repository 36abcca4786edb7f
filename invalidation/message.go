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
	Wake     Kind = 'W' // the keys in Items, of Cache, are free; or a notice, if Cache is LogNotice or MembersNotice
	Echo     Kind = 'E' // an instance's own heartbeat, numbered by Request
	Ack      Kind = 'A' // Origin has applied Request
)

// Notices travel as wake-ups for a name that no cache can have, which the last release ignores.
const (
	LogNotice     = "#log"     // a Batch
	MembersNotice = "#members" // a member waits for the others to acknowledge its settings
)

// Message is what travels on the bus.
type Message struct {
	Kind    Kind
	Origin  uint64 // the sending instance; 0 for a log, whose Keys repeat a Batch for the last release
	Request uint64 // for Keys and Void: if not zero, members of the roster answer with an Ack
	Cache   string
	Items   []string
	// Numbers follow as 16 decimal digits each, so that the script that publishes can add its own.
	// Void: 0, the epoch, the counter before and after. Echo: when it was sent. Wake: 1 if a load has failed.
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

// Decode is the inverse of Encode. The message's texts are parts of the payload.
func Decode(payload string) (Message, error) {
	if len(payload) < headerSize || payload[0] != version {
		return Message{}, errMalformed
	}
	r := reader{rest: payload[2:]}
	m := Message{Kind: Kind(payload[1]), Origin: r.uint64(), Request: r.uint64(), Cache: r.text()}
	m.Items = r.texts(r.length())
	if r.failed || len(r.rest)%numberSize != 0 {
		return Message{}, errMalformed
	}
	for r.rest != "" {
		n, err := strconv.ParseUint(r.take(numberSize), 10, 63)
		if err != nil {
			return Message{}, errMalformed
		}
		m.Numbers = append(m.Numbers, int64(n))
	}
	return m, nil
}
