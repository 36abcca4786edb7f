package l2

import (
	"encoding/binary"
	"hash/crc32"
	"strconv"
	"unsafe"
)

// The layout of an entry; lua/layout.lua is the other half.
const (
	format    = 0xF1 // version 1
	plain     = '='  // the kind of an entry with no guard
	guardSize = 144
	headSize  = 47

	flagNotFound = 1 << 0
	flagHardEnd  = 1 << 1
	flagTagged   = 1 << 2
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Stamp is the state of the control record as known when a load began.
type Stamp struct{ Epoch, Counter int64 }

// Record is what one load or Set left in an entry.
type Record struct {
	NotFound  bool
	HardEnd   bool // ExpiresAt is the user's, to be kept to the instant
	ExpiresAt Time // zero: never
	LoadedAt  Time
	StaleAt   Time // zero: never
	Shape     uint64
	Stamp     Stamp
	Tags      []string
	Payload   []byte
	Annex     []byte // what the codec's bytes cannot say; see shapes.go
}

func (r *Record) encode() []byte { return r.appendTo(make([]byte, 0, r.storedSize())) }

// storedSize leaves out the tags.
func (r *Record) storedSize() int {
	if len(r.Annex) > 0 {
		return 2*headSize + 4 + len(annexMark) + r.Size()
	}
	return headSize + r.Size()
}

func (r *Record) appendTo(b []byte) []byte {
	if len(r.Annex) > 0 {
		return r.appendWithAnnex(b)
	}
	return seal(append(r.appendHead(b), r.Payload...), len(b))
}

// seal gives the record that is the end of b its checksum.
func seal(b []byte, start int) []byte {
	binary.BigEndian.PutUint32(b[start:], crc32.Checksum(b[start+4:], castagnoli))
	return b
}

// appendHead adds all that comes before the payload, with room for the checksum.
func (r *Record) appendHead(b []byte) []byte {
	var flags byte
	if r.NotFound {
		flags |= flagNotFound
	}
	if r.HardEnd {
		flags |= flagHardEnd
	}
	if len(r.Tags) > 0 {
		flags |= flagTagged
	}
	b = append(b, 0, 0, 0, 0, flags)
	for _, t := range [...]Time{r.ExpiresAt, r.LoadedAt, r.StaleAt} {
		ms := uint64(t / 1000)
		b = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(b, uint16(ms>>32)), uint32(ms))
	}
	for _, n := range [...]uint64{r.Shape, uint64(r.Stamp.Epoch), uint64(r.Stamp.Counter)} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	if len(r.Tags) > 0 {
		b = append(b, byte(len(r.Tags)))
		for _, tag := range r.Tags {
			b = append(append(b, byte(len(tag))), tag...)
		}
	}
	return b
}

// Limits that the record's one-byte lengths set.
const (
	MaxTags   = 255
	MaxTagLen = 255
)

// Entry is the content of a key. Bytes that are not an entry read as an empty one.
type Entry struct {
	kind   byte
	guard  string
	record string
}

func parseEntry(raw string) Entry {
	switch {
	case len(raw) < 2 || raw[0] != format:
		return Entry{}
	case raw[1] == plain:
		return Entry{kind: plain, record: raw[2:]}
	case len(raw) < 2+guardSize:
		return Entry{}
	}
	return Entry{kind: raw[1], guard: raw[2 : 2+guardSize], record: raw[2+guardSize:]}
}

// Size is about how many bytes the record takes.
func (r *Record) Size() int { return len(r.Payload) + len(r.Annex) }

// Empty reports whether there is no record, and nobody is at work on the key.
func (e Entry) Empty() bool { return e.guard == "" && e.record == "" }

// Large reports whether the entry is too large to share a round trip.
func (e Entry) Large() bool { return e.Size() >= LargeSize }

// Size is how many bytes have been read.
func (e Entry) Size() int { return 2 + len(e.guard) + len(e.record) }

// Checksum identifies the record, which is never rewritten without it changing. It is 0 for none.
func (e Entry) Checksum() uint32 {
	if len(e.record) < headSize {
		return 0
	}
	return binary.BigEndian.Uint32([]byte(e.record[:4]))
}

// head identifies the record, sound or not, to the acquire script.
func (e Entry) head() string { return e.record[:min(len(e.record), headSize)] }

// Record returns the entry's record, if it has one that passes its checksum.
func (e Entry) Record() (Record, bool) {
	if len(e.record) < headSize {
		return Record{}, false
	}
	b := unsafe.Slice(unsafe.StringData(e.record), len(e.record)) // spares a copy; nothing writes to it
	flags := b[4]
	if binary.BigEndian.Uint32(b) != crc32.Checksum(b[4:], castagnoli) || flags >= flagTagged<<1 {
		return Record{}, false
	}
	timeAt := func(i int) Time { return Time(binary.BigEndian.Uint64(b[i:])>>16) * 1000 }
	r := Record{
		NotFound:  flags&flagNotFound != 0,
		HardEnd:   flags&flagHardEnd != 0,
		ExpiresAt: timeAt(5),
		LoadedAt:  timeAt(11),
		StaleAt:   timeAt(17),
		Shape:     binary.BigEndian.Uint64(b[23:]),
		Stamp:     Stamp{int64(binary.BigEndian.Uint64(b[31:])), int64(binary.BigEndian.Uint64(b[39:]))},
		Payload:   b[headSize:],
	}
	if flags&flagTagged != 0 && !r.cutTags() {
		return Record{}, false
	}
	return r, true
}

func (r *Record) cutTags() bool {
	b := r.Payload
	if len(b) == 0 || b[0] == 0 {
		return false
	}
	r.Tags, b = make([]string, b[0]), b[1:]
	for i := range r.Tags {
		if len(b) == 0 || len(b) <= int(b[0]) {
			return false
		}
		end := 1 + int(b[0])
		r.Tags[i], b = string(b[1:end]), b[end:]
	}
	r.Payload = b
	return true
}

// Guard tells who is at work on a key. Each time is the end of that state, or zero.
type Guard struct{ Lease, Lock, Rest, Marker Time }

// Guard returns the entry's guard. It is for operators: only the scripts act on it.
func (e Entry) Guard() Guard {
	if e.guard == "" {
		return Guard{}
	}
	field := func(i int) Time {
		n, _ := strconv.ParseInt(e.guard[16*i:16*i+16], 10, 64)
		return Time(n)
	}
	g := Guard{Marker: field(3)}
	switch e.kind {
	case 'L', 'T':
		g.Lease = field(2)
	case 'W':
		g.Lock = field(2)
	case 'R':
		g.Rest = field(2)
	}
	return g
}
