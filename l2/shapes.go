package l2

import (
	"encoding/binary"
	"strings"
	"unsafe"
)

// pairShape is the fingerprint of a record whose payload has two parts: the length of the first in four
// bytes, then both. The first is a record. The second is a record of another shape, so that one
// invalidation removes both, or else the first one's annex.
const pairShape = 0x7061_6972_7061_6972 // "pairpair"

// annexMark begins an annex. Its fifth byte is no record's flags, so the last release skips it.
const annexMark = "annex"

// Records returns the entry's sound records: one, or one for each of two shapes.
func (e Entry) Records() []Record { return e.AppendRecords(nil) }

// AppendRecords is Records into a buffer.
func (e Entry) AppendRecords(records []Record) []Record {
	const pairsDeep = 2 // two shapes, each with its annex
	return appendRecords(records, e.record, pairsDeep)
}

func appendRecords(records []Record, raw string, pairsLeft int) []Record {
	r, ok := Entry{record: raw}.Record()
	switch {
	case !ok:
		return records
	case r.Shape != pairShape:
		return append(records, r)
	case pairsLeft == 0 || len(r.Payload) < 4 || int(binary.BigEndian.Uint32(r.Payload)) > len(r.Payload)-4:
		return records
	}
	both, length := unsafe.String(unsafe.SliceData(r.Payload), len(r.Payload))[4:], binary.BigEndian.Uint32(r.Payload)
	before := len(records)
	records = appendRecords(records, both[:length], pairsLeft-1)
	annex, annexed := strings.CutPrefix(both[length:], annexMark)
	if !annexed {
		return appendRecords(records, both[length:], pairsLeft-1)
	}
	if len(records) > before {
		records[before].Annex = r.Payload[len(r.Payload)-len(annex):]
	}
	return records
}

// beside returns a record that holds r and other, and lasts as long as either.
func (r *Record) beside(other *Record) Record {
	pair := r.pair()
	pair.Payload = other.appendTo(r.appendAsFirst(make([]byte, 0, 4+r.storedSize()+other.storedSize())))
	pair.LoadedAt = min(r.LoadedAt, other.LoadedAt) // a late write spares it only if it would spare both
	if pair.ExpiresAt = max(r.ExpiresAt, other.ExpiresAt); r.ExpiresAt == 0 || other.ExpiresAt == 0 {
		pair.ExpiresAt = 0
	}
	return pair
}

func (r *Record) appendWithAnnex(b []byte) []byte {
	pair, bare := r.pair(), *r
	bare.Annex = nil
	return seal(append(append(bare.appendAsFirst(pair.appendHead(b)), annexMark...), r.Annex...), len(b))
}

// pair is the head of a pair whose first record is r.
func (r *Record) pair() Record {
	return Record{Shape: pairShape, Stamp: r.Stamp, LoadedAt: r.LoadedAt, StaleAt: r.StaleAt, ExpiresAt: r.ExpiresAt}
}

// appendAsFirst adds the record after its length.
func (r *Record) appendAsFirst(b []byte) []byte {
	longer := r.appendTo(append(b, 0, 0, 0, 0))
	binary.BigEndian.PutUint32(longer[len(b):], uint32(len(longer)-len(b)-4))
	return longer
}
