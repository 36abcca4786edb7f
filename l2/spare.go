package l2

import (
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
)

// Spare is what a write leaves alone in a cache whose values cannot be loaded again. A write can reach
// Redis long after it was made: deferred, resent or replayed. The zero Spare leaves nothing.
type Spare struct {
	Since    clock.Time // when the write was made; a value stored later stays
	Checksum uint32     // of the record that the write itself stored, if any
}

// numbers is a Spare as messages carry it, after the writer's count.
func (s *Store) numbers(spare Spare) []int64 {
	if spare.Since == 0 {
		return nil
	}
	return []int64{int64(s.Clock.latest(spare.Since)), int64(spare.Checksum)}
}

// SpareOf reads the Spare of a message about keys.
func (s *Store) SpareOf(m *invalidation.Message) Spare {
	if m.Number(1) == 0 {
		return Spare{}
	}
	return Spare{Since: s.Clock.Local(Time(m.Number(1))), Checksum: uint32(m.Number(2))}
}

// trailer is numbers as a script appends them to its message.
func trailer(numbers []int64) (text string) {
	for _, n := range numbers {
		text += digits(n)
	}
	return text
}

// reported converts a script's time, if it gave one. As a Spare's Since it is that very time again in Redis,
// however far the clocks are apart.
func (s *Store) reported(now int64) clock.Time {
	if now == 0 {
		return 0
	}
	return s.Clock.Local(Time(now))
}
