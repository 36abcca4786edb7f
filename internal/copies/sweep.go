package copies

import (
	"time"

	"github.com/tiercache/tiercache/internal/clock"
)

const (
	sweepDelay = 2 * time.Second
	// restPerEntry keeps the sweeps of a large cache to about a hundredth of a core.
	restPerEntry = 5 * time.Microsecond
)

// sweepIfVoided frees at once the room of what a Clear or a tag may have voided, and reports whether it looked.
func (t *Table) sweepIfVoided() bool {
	due := t.sweptAt.Load() < t.Judge.Barrier().Load()
	if due {
		t.Sweep()
	}
	return due
}

// Sweep frees the copies that can never be served again, and that nobody has asked for since.
func (t *Table) Sweep() {
	defer t.sweptAt.Store(t.Judge.Seq())
	now, next, kept := clock.Now(), clock.Never, 0
	for it := range t.all() {
		if t.Live(it, now) {
			next, kept = min(next, it.ExpiresAt), kept+1
			continue
		}
		key := t.KeyOf(it)
		t.change(key, func(*shard) (*Item, bool) { return nil, t.Copy(key) == it })
	}
	t.sweeper.Set(max(next, now.Add(time.Duration(kept)*restPerEntry)).Add(sweepDelay))
}
