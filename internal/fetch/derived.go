package fetch

import (
	"cmp"
	"context"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/derive"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/scope"
)

// derived is the backend of a cache whose values are computed from other caches. What it consults in
// place of Redis is their sources.
type derived struct {
	local
	graph *derive.Graph
}

func (b derived) Look(ctx context.Context, req *request, batch []*miss) {
	each(batch, func(m *miss) outcome {
		old, now := b.Table.Copy(m.Key), clock.Now()
		d, _ := old.Basis().(*derive.Derivation)
		switch {
		case d == nil:
			return m.needs(wasAbsent)
		case b.Table.Validity(old) == validity.Void:
			return m.needs(wasVoid)
		case !b.Table.Satisfies(old, req.want, now):
			return m.needs(wasStale)
		case len(batch) > 1: // a recheck may wait for Redis, or for another key of the batch
			return outcome{state: handedOn}
		case req.trust == trustRedisOnceSynced:
			return b.recheck(ctx, req, m, old, d, derive.All)
		case req.want.Fresh:
			return b.recheck(ctx, req, m, old, d, derive.Due)
		}
		return b.recheck(ctx, req, m, old, d, derive.Lapsed)
	})
}

// recheck keeps a value without computing it again, if its sources are as they were.
func (b derived) recheck(ctx context.Context, req *request, m *miss, old *copies.Item, d *derive.Derivation, which derive.Recheck) outcome {
	inside, err := scope.Check(req.in, scope.Rules{NoWait: req.rules.NoWait}, b.Fleet, []string{m.Text})
	if err != nil {
		return failed(err)
	}
	defer inside.End()
	m.Loading.Store(true)
	d.Reread(inside.Inside(ctx), which)
	switch {
	case ctx.Err() != nil:
		return outcome{state: interrupted}
	case d.Void() || clock.Now() >= inside.HardEnd():
		return m.needs(wasVoid)
	}
	it := b.Table.Again(m.Key, old)
	it.EndAt(inside.HardEnd())
	b.keep(it, d)
	return outcome{state: answered, install: true, answer: copies.Answer{Item: it, Source: copies.FromL1}}
}

// keep has L1 serve an item for as long as its sources would be served.
func (b derived) keep(it *copies.Item, d *derive.Derivation) {
	term := d.Term(clock.Now())
	it.KeepUntil = min(term.Until, it.ExpiresAt)
	if term.Membership != nil {
		b.Table.Membership.CompareAndSwap(nil, term.Membership)
	}
}

// Hold is given one miss, since a derived cache has no LoadMany.
func (b derived) Hold(batch []*miss) (scope.Rules, func()) {
	m, table := batch[0], b.Table
	key := m.Key // so that the derivation does not keep the miss in memory
	m.derivation = b.graph.Begin(func(basis copies.Basis) { table.Retract(key, basis) })
	return scope.Rules{Derivation: m.derivation}, func() {}
}

func (b derived) Fill(_ *request, batch []*miss, results []loaded) {
	d, result := batch[0].derivation, &results[0]
	extra, refusal := d.End()
	result.err = cmp.Or(refusal, result.err)
	switch {
	case result.err != nil:
		batch[0].Withdraw() // first, so that nobody joins after a change that Void does not show
		result.outdated = d.Void()
		d.Release()
	case !result.cacheable() || d.Incomplete():
		d.Release()
		result.status, result.outdated = uncacheable, true // nothing follows its sources any more
	default:
		result.status, result.item.Extra = stored, extra
		b.keep(result.item, d)
	}
}
