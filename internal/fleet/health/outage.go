package health

import "github.com/tiercache/tiercache/internal/clock"

// Outage is a time without Redis. The zero Outage is none.
type Outage struct{ Began, Ended clock.Time }

// Lasts reports whether it has begun and not ended.
func (o Outage) Lasts() bool { return o.Began != 0 && o.Ended == 0 }

// Latest returns whichever of two ends last.
func (o Outage) Latest(other Outage) Outage {
	if !o.Lasts() && (other.Lasts() || other.Ended > o.Ended) {
		return other
	}
	return o
}
