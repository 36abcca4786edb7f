package fetch

import (
	"context"
)

// bypassed is the backend of a cache that has been switched off: nothing is looked up, and nothing kept.
type bypassed struct{ local }

// route chooses a request's backend. It comes after the flights have begun, so that the Clear of a bypass
// that is not known yet voids them.
func (f *Fetcher) route(req *request) {
	if f.Table.Judge.BypassLeft() > 0 && req.loads() {
		req.backend = bypassed{local{f}}
	}
}

func (b bypassed) Outlasted(*refresh) bool { return b.Table.Judge.BypassLeft() == 0 }

func (bypassed) Look(_ context.Context, _ *request, batch []*miss) {
	each(batch, func(m *miss) outcome { return m.needs(bypass) })
}

// Acquire grants at once, since a writer's lock only keeps old values from being cached.
func (b bypassed) Acquire(_ *request, batch []*miss) { each(batch, b.grant) }

func (b bypassed) Fill(_ *request, _ []*miss, results []loaded) {
	for i := range results {
		// No lock held a strong load off, so it may have read a row that has been written since.
		results[i].status, results[i].outdated = uncacheable, results[i].outdated || b.Fleet.Strong
	}
}
