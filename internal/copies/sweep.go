package copies

import (
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/validity"
)

const (
	sweepDelay = 2 * time.Second
	// restPerEntry keeps the sweeps of a large cache to about a hundredth of a core.
	restPerEntry = 5 * time.Microsecond
)

// sweepIfVoided frees at once the room of what a Clear or a tag may have voided, and reports whether it looked.
func (t *Table[K, V]) sweepIfVoided() bool {
	due := t.sweptAt.Load() < t.Judge.Barrier().Load()
	if due {
		t.Sweep()
	}
	return due
}

// Sweep frees the copies that can never be served again, and that nobody has asked for since.
func (t *Table[K, V]) Sweep() {
	defer t.sweptAt.Store(t.Judge.Seq())
	now, next, kept := clock.Now(), clock.Never, 0
	for key, e := range t.L1.All() {
		if it := &e.Item; now < it.ExpiresAt && t.Validity(it) != validity.Void {
			next, kept = min(next, it.ExpiresAt), kept+1
		} else {
			t.change(key, func(*shard[K, V]) (*Entry[K, V], bool) { return nil, t.L1.Find(key) == e })
		}
	}
	t.sweeper.Set(max(next, now.Add(time.Duration(kept)*restPerEntry)).Add(sweepDelay))
}
