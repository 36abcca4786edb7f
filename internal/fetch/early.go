package fetch

import (
	"context"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
)

// The caller that leads a flight gets what was loaded whatever becomes of the fill, and so need not wait for the
// reply. It waits until the fill has been sent, so that its next command to Redis, or its exit, seldom comes first.
// L1 has the value only after the reply, and every other read of the key waits until then.

// slowLoad is how many of its lease's round trips a load must take for one more not to matter.
const slowLoad = 16

// offerEarly comes before the fill. It returns how many flights it has added to f.filling.
func (f *Fetcher) offerEarly(req *request, batch []*miss, results []loaded) (offered int64) {
	// Without a loader, other instances wait for no lease. A strong value is served only once Redis has it.
	if !req.takesEarlyAnswer || req.in != nil || f.Fleet.NoLoader || f.Fleet.Strong {
		return 0
	}
	for i, m := range batch {
		if clock.Now() < m.earlyUntil && results[i].cacheable() {
			offered, results[i].offered = offered+1, true
			f.filling.Add(1)
			m.Offer(results[i].item)
		}
	}
	return offered
}

// awaitFill lets a call find in L1 what a caller has been given.
func (f *Fetcher) awaitFill(ctx context.Context, key copies.Key) {
	if f.filling.Load() == 0 {
		return
	}
	if flight, _ := f.Table.Filling(key.Text); flight != nil {
		flight.EndsBefore(ctx)
	}
}

// Try is for a reader that cannot wait, and has found nothing to serve in L1. It returns what a caller has been
// given, if that is on its way there or has just arrived. Otherwise it returns nil, and sees that the key is fetched.
func (f *Fetcher) Try(key copies.Key) *copies.Item {
	if flight, offer := f.Table.Filling(key.Text); flight != nil {
		return offer
	}
	if it := f.Table.Copy(key); f.Table.Servable(it, clock.Now()) {
		return it
	}
	f.Start(key)
	return nil
}
