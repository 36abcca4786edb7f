package fetch

import (
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/copies"
)

// futileWindow is how many loaded keys are judged at a time.
const futileWindow = 200

// futility notices a cache that spends most of its loads on refreshes that change nothing.
type futility struct {
	loaded, unchanged atomic.Int64
	warned            atomic.Bool
}

func (f *Fetcher) noteFutility(m *miss, result *loaded) {
	n := &f.futility
	if result.err != nil || m.reason == verification || f.Fleet.Judge.Derived || n.warned.Load() {
		return
	}
	if old := f.Table.Copy(m.Key); m.reason == wasStale && f.lastedRefreshAfter(old) && f.Table.Same(old, result.item) {
		n.unchanged.Add(1)
	}
	if n.loaded.Add(1)%futileWindow != 0 {
		return
	}
	if unchanged := n.unchanged.Swap(0); unchanged > futileWindow*3/4 && !n.warned.Swap(true) {
		f.Log.Warn("tier: most loads are refreshes that change nothing; if every write invalidates, raise RefreshAfter",
			"RefreshAfter", f.Table.RefreshAfter, "unchanged", unchanged, "of", futileWindow)
	}
}

// lastedRefreshAfter is false for a copy that a longer RefreshAfter would not have kept, such as one from Set.
func (f *Fetcher) lastedRefreshAfter(old *copies.Item) bool {
	return old != nil && !old.NotFound && old.StaleAt.Sub(old.LoadedAt) >= f.Table.RefreshAfter/2
}
