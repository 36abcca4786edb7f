package invalidation

import (
	"encoding/binary"
	"time"
)

// The entries of a master's log. lua/log.lua in package l2 is the other half of these formats.

const (
	tokenSize, lengthSize = 8, 2
	// unitSize is the bytes that one number of a log stands for, so that a span of numbers bounds its memory.
	unitSize = 64
	// An entry stays small, since every read fetches one. It has one text at least.
	fullEntry, mostTexts = 512, 127
)

// Mark names an entry. Redis uses a number again after losing it, but never with the same token. So a log
// that has a mark also has every entry that came before it.
type Mark struct {
	Number int64
	Token  uint64
}

// Text is a mark as a Mended write carries it.
func (m Mark) Text() string {
	return string(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(m.Number)), m.Token))
}

// Entry is a mark and its encoded Write. Body is empty if only the mark is known.
type Entry struct {
	Mark
	Body string
}

// After returns the entry that follows a mark.
func After(last Mark, token uint64, body string) Entry {
	return Entry{Mark{last.Number + 1 + int64(tokenSize+lengthSize+len(body))/unitSize, token}, body}
}

// Action is what a Write did.
type Action byte

// The actions.
const (
	Changed  Action = 'K' // the keys in Texts, of Cache, were invalidated or stored
	Voided   Action = 'V' // the control record changed; a Void message has the rest
	Filtered Action = 'F' // the bitmaps of Cache's filter changed
	Left     Action = 'L' // the members in Texts gave their place up
	Mended   Action = 'M' // the entries whose marks are in Texts need no replay
	Begun    Action = 'B' // the log was begun; nothing changed
)

// Write is the content of an entry: all that it takes to repeat a change.
type Write struct {
	Action Action
	Origin uint64
	Cache  string
	Texts  []string
	Lag    time.Duration // the cache's ReplicaLag, and more after a failed write

	// With NoLoader: when the write was made, in microseconds on Redis's clock, and the checksum of what it stored.
	Since    int64
	Checksum uint32
}

// Take adds as many of another write's texts as belong in the same entry, and returns how many that was.
// If the two do not belong together, that is -1.
func (w *Write) Take(other *Write) int {
	if w.Action != other.Action || w.Cache != other.Cache || w.Lag != other.Lag || w.Since != other.Since || w.Checksum != other.Checksum {
		return -1
	}
	size, taken := 0, 0
	for _, text := range w.Texts {
		size += len(text)
	}
	for ; taken < len(other.Texts) && size < fullEntry && len(w.Texts) < mostTexts; taken++ {
		w.Texts, size = append(w.Texts, other.Texts[taken]), size+len(other.Texts[taken])
	}
	return taken
}

// Framed is the write's length and then its body, to which the script adds the token.
func (w *Write) Framed() string {
	var extra []byte
	if w.Lag != 0 || w.Since != 0 {
		for _, n := range [...]uint64{uint64(w.Lag.Microseconds()), uint64(w.Since), uint64(w.Checksum)} {
			extra = binary.AppendUvarint(extra, n)
		}
	}
	b := binary.BigEndian.AppendUint64(make([]byte, lengthSize, 64), w.Origin)
	b = append(b, byte(w.Action), byte(len(w.Texts)), byte(len(w.Cache)))
	b = append(append(append(b, w.Cache...), byte(len(extra))), extra...)
	for _, text := range w.Texts {
		b = appendText(b, text)
	}
	binary.BigEndian.PutUint16(b, uint16(len(b)-lengthSize))
	return string(b)
}

// Unframed is the body in what Framed returned.
func Unframed(framed string) string { return framed[lengthSize:] }

// Action is 0 for an entry that has no body.
func (e Entry) Action() Action {
	const at = 8
	if len(e.Body) <= at {
		return 0
	}
	return Action(e.Body[at])
}

// Write decodes the entry's body.
func (e Entry) Write() (Write, error) {
	r := reader{rest: e.Body}
	w := Write{Origin: r.uint64(), Action: Action(r.fixed(1))}
	count := int(r.fixed(1))
	w.Cache = r.take(int(r.fixed(1)))
	extra := reader{rest: r.take(int(r.fixed(1)))}
	if extra.rest != "" {
		w.Lag, w.Since, w.Checksum = time.Duration(extra.uvarint())*time.Microsecond, int64(extra.uvarint()), uint32(extra.uvarint())
	}
	if w.Texts = r.texts(count); r.failed || extra.failed || r.rest != "" {
		return Write{}, errMalformed
	}
	return w, nil
}

// Mends lists the marks of a Mended entry.
func (e Entry) Mends() (marks []Mark) {
	if e.Action() != Mended {
		return nil
	}
	w, _ := e.Write() // a damaged one mends nothing
	for _, text := range w.Texts {
		r := reader{rest: text}
		marks = append(marks, Mark{int64(r.uint64()), r.uint64()})
	}
	return marks
}

// Batch is entries of one log that follow each other.
type Batch struct {
	After   Mark // of the entry before the first
	Entries []Entry
}

// Last is the mark at which the batch ends.
func (b *Batch) Last() Mark {
	if n := len(b.Entries); n > 0 {
		return b.Entries[n-1].Mark
	}
	return b.After
}

// AppendStored adds entries as the stream has them, one after another, and reports whether they were whole.
func (b *Batch) AppendStored(stored string) bool {
	r := reader{rest: stored}
	for r.rest != "" {
		token := r.uint64()
		b.Entries = append(b.Entries, After(b.Last(), token, r.take(int(r.fixed(lengthSize)))))
	}
	return !r.failed
}

// TokenOf reads the token with which an entry is stored.
func TokenOf(stored string) uint64 { return (&reader{rest: stored}).uint64() }

// Batch reads a LogNotice: the log's hash tag, then the token before the entries and the entries, then the number before them.
func (m *Message) Batch() (log string, b Batch, err error) {
	if len(m.Items) != 2 || len(m.Items[1]) < tokenSize || m.Number(0) == 0 {
		return "", Batch{}, errMalformed
	}
	b.After = Mark{m.Number(0), TokenOf(m.Items[1])}
	if !b.AppendStored(m.Items[1][tokenSize:]) {
		return "", Batch{}, errMalformed
	}
	return m.Items[0], b, nil
}
