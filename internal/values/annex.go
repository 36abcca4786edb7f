package values

import (
	"encoding/binary"
	"errors"
	"maps"
	"math"
	"slices"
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

func (n note) trait() trait {
	switch n.kind {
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

// columns are an annex in memory.
type columns map[place]column

// column holds the notes of one place, in the order of a tour.
type column []run

type run struct {
	note
	count int
}

func (c column) add(n note) column {
	if len(c) > 0 && c[len(c)-1].note == n {
		c[len(c)-1].count++
		return c
	}
	return append(c, run{n, 1})
}

// encode returns nil if there is nothing to say.
func (all columns) encode() []byte {
	if len(all) == 0 {
		return nil
	}
	var notes []byte
	indices := map[note]int{}
	body := binary.AppendUvarint(nil, uint64(len(all)))
	for _, at := range slices.Sorted(maps.Keys(all)) {
		body = binary.AppendUvarint(binary.BigEndian.AppendUint32(body, uint32(at)), uint64(len(all[at])))
		for _, r := range all[at] {
			if _, known := indices[r.note]; !known {
				indices[r.note] = len(indices)
				notes = r.appendTo(notes)
			}
			body = binary.AppendUvarint(binary.AppendUvarint(body, uint64(r.count)), uint64(indices[r.note]))
		}
	}
	return slices.Concat(binary.AppendUvarint([]byte{annexVersion}, uint64(len(indices))), notes, body)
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

func decodeAnnex(data []byte) (columns, error) {
	r := annexReader{rest: data}
	if r.byte() != annexVersion {
		return nil, errAnnex
	}
	var notes []note
	for left := r.count(); left > 0 && !r.damaged; left-- {
		notes = append(notes, r.note())
	}
	all := columns{}
	for left := r.count(); left > 0 && !r.damaged; left-- {
		var at place
		for range 4 {
			at = at<<8 | place(r.byte())
		}
		r.require(all[at] == nil)
		all[at] = r.column(notes)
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

func (r *annexReader) column(notes []note) (c column) {
	for left := r.count(); left > 0 && !r.damaged; left-- {
		count, i := r.count(), r.number()
		if r.require(i < len(notes)) {
			c = append(c, run{notes[i], count})
			r.require(notes[i].trait() == c[0].trait())
		}
	}
	return c
}
