package l2

import (
	"encoding/binary"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
)

// Spare is what a write leaves alone in a cache whose values cannot be loaded again. A write can reach
// Redis long after it was made: deferred, resent or replayed. The zero Spare leaves nothing.
type Spare struct {
	Since    clock.Time // when the write was made; a value stored later stays
	Checksum uint32     // of the record that the write itself stored, if any
}

// SpareOf reads the Spare of a logged write.
func (s *Store) SpareOf(w *invalidation.Write) Spare {
	return Spare{Since: s.reported(w.Since), Checksum: w.Checksum}
}

// Spares reports whether a write would leave an entry's record, as storedSince in lua/entry.lua does.
func (s *Store) Spares(spare Spare, e Entry) bool {
	if spare.Since == 0 || len(e.record) < headSize {
		return false
	}
	stored := Time(binary.BigEndian.Uint64([]byte(e.record[11:19]))>>16) * 1000
	return e.Checksum() == spare.Checksum || stored > s.Clock.latest(spare.Since)
}

// reported converts a script's time, if it gave one. As a Spare's Since it is that very time again in Redis,
// however far the clocks are apart.
func (s *Store) reported(now int64) clock.Time {
	if now == 0 {
		return 0
	}
	return s.Clock.Local(Time(now))
}
