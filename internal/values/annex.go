package values

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
)

// An annex says what a payload cannot: the zone of each time, whether a part was nil or empty, and the type in an any.
// It is stored in Redis:
//
//	annex  = 0x01, count, note..., count, column...
//	note   = kind, and for 'L', 'F' and 'Z': offset, abbreviation, and for 'Z', 't' and '0': name
//	column = place (4 bytes, big-endian), count, run...
//	run    = how many parts in a row, the index of their note
//
// An offset is a varint, every other number a uvarint, and a text is its length and its bytes.
const annexVersion = 1

var errAnnex = errors.New("the annex is damaged, or of an unknown version")

// The kinds of note.
const (
	wasNil    = 'n'
	wasEmpty  = 'e' // of a pointer: it pointed to a zero value
	wasFilled = 'f'
	held      = 't' // by an any; the name spells the type
	heldNil   = '0' // the same, of a nil pointer, slice or map
	inUTC     = 'U'
	inLocal   = 'L'
	inFixed   = 'F'
	inNamed   = 'Z' // a zone of the IANA database
)

// note is what an annex says about one part.
type note struct {
	kind               byte
	offset             int
	abbreviation, name string
}

func (n note) trait() trait { return traitOf(n.kind) }

func traitOf(kind byte) trait {
	switch kind {
	case wasNil, wasEmpty, wasFilled:
		return aNilable
	case held, heldNil:
		return anAny
	case inUTC, inLocal, inFixed, inNamed:
		return aTime
	}
	return 0
}

func (n note) hasOffset() bool { return n.trait() == aTime && n.kind != inUTC }

func (n note) hasName() bool { return n.kind == inNamed || n.trait() == anAny }

// columns are an annex in memory, in the order of their places. They are not changed once made.
type columns []column

// column holds the notes of one place, in the order of a tour.
type column struct {
	at   place
	runs []run
}

type run struct {
	note
	count int
}

func (c *column) add(n note) {
	if last := len(c.runs) - 1; last >= 0 && c.runs[last].note == n {
		c.runs[last].count++
	} else {
		c.runs = append(c.runs, run{n, 1})
	}
}

func (c *column) trait() trait { return traitOf(c.runs[0].kind) }

func (all columns) find(at place) (int, bool) {
	return slices.BinarySearchFunc(all, at, func(c column, at place) int { return cmp.Compare(c.at, at) })
}

// encode returns nil if there is nothing to say.
func (all columns) encode() []byte {
	if len(all) == 0 {
		return nil
	}
	notes, indices := make([]byte, 0, 64), map[note]int{}
	body := binary.AppendUvarint(make([]byte, 0, 64), uint64(len(all)))
	for _, c := range all {
		body = binary.AppendUvarint(binary.BigEndian.AppendUint32(body, uint32(c.at)), uint64(len(c.runs)))
		for _, r := range c.runs {
			index, known := indices[r.note]
			if !known {
				index, notes = len(indices), r.appendTo(notes)
				indices[r.note] = index
			}
			body = binary.AppendUvarint(binary.AppendUvarint(body, uint64(r.count)), uint64(index))
		}
	}
	head := binary.AppendUvarint(append(make([]byte, 0, 8), annexVersion), uint64(len(indices)))
	return slices.Concat(head, notes, body)
}

func (n note) appendTo(b []byte) []byte {
	text := func(s string) { b = append(binary.AppendUvarint(b, uint64(len(s))), s...) }
	b = append(b, n.kind)
	if n.hasOffset() {
		b = binary.AppendVarint(b, int64(n.offset))
		text(n.abbreviation)
	}
	if n.hasName() {
		text(n.name)
	}
	return b
}

// annexes remembers some that were read, since most values of a type have one of a few.
type annexes [16]atomic.Pointer[knownAnnex]

type knownAnnex struct {
	data    string
	columns columns
}

func (seen *annexes) decode(data []byte) (columns, error) {
	const maxRemembered = 256
	slot := &seen[xxhash.Sum64(data)%uint64(len(seen))]
	if known := slot.Load(); known != nil && known.data == string(data) {
		return known.columns, nil
	}
	all, err := decodeAnnex(data)
	if err == nil && len(data) <= maxRemembered {
		slot.Store(&knownAnnex{string(data), all})
	}
	return all, err
}

func decodeAnnex(data []byte) (columns, error) {
	r := annexReader{rest: data}
	if r.byte() != annexVersion {
		return nil, errAnnex
	}
	var notes []note
	for left := r.count(); left > 0 && !r.damaged; left-- {
		notes = append(notes, r.note())
	}
	var all columns
	for left := r.count(); left > 0 && !r.damaged; left-- {
		var at place
		for range 4 {
			at = at<<8 | place(r.byte())
		}
		r.require(len(all) == 0 || all[len(all)-1].at < at)
		all = append(all, column{at, r.runs(notes)})
	}
	if r.damaged || len(r.rest) > 0 {
		return nil, errAnnex
	}
	return all, nil
}

// annexReader gives zeros once it has met damage. It allocates only for what it has read, whatever a count claims.
type annexReader struct {
	rest    []byte
	damaged bool
}

func (r *annexReader) require(ok bool) bool {
	r.damaged = r.damaged || !ok
	return !r.damaged
}

func (r *annexReader) take(n int) (taken []byte) {
	if r.require(n >= 0 && n <= len(r.rest)) {
		taken, r.rest = r.rest[:n], r.rest[n:]
	}
	return taken
}

func (r *annexReader) byte() byte {
	if b := r.take(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

func (r *annexReader) number() int {
	n, size := binary.Uvarint(r.rest)
	if !r.require(size > 0 && n <= math.MaxInt32) {
		return 0
	}
	r.take(size)
	return int(n)
}

func (r *annexReader) count() int {
	n := r.number()
	r.require(n > 0)
	return n
}

func (r *annexReader) note() note {
	n := note{kind: r.byte()}
	r.require(n.trait() != 0)
	if n.hasOffset() {
		offset, size := binary.Varint(r.rest)
		r.require(size > 0)
		r.take(size)
		n.offset, n.abbreviation = int(offset), string(r.take(r.number()))
	}
	if n.hasName() {
		n.name = string(r.take(r.number()))
	}
	return n
}

func (r *annexReader) runs(notes []note) (c []run) {
	for left := r.count(); left > 0 && !r.damaged; left-- {
		count, i := r.count(), r.number()
		if r.require(i < len(notes)) {
			c = append(c, run{notes[i], count})
			r.require(notes[i].trait() == c[0].trait())
		}
	}
	return c
}
