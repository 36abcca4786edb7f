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
type derived[K comparable, V any] struct {
	local[K, V]
	graph *derive.Graph
}

func (b derived[K, V]) Look(ctx context.Context, j *job[K, V], batch []*attempt[K, V]) []outcome[K, V] {
	return each(batch, func(a *attempt[K, V]) outcome[K, V] {
		old, now := b.f.Table.Copy(a.Key), clock.Now()
		d, _ := old.Basis().(*derive.Derivation)
		switch {
		case d == nil:
			return a.needs(wasAbsent)
		case b.f.Table.Validity(old) == validity.Void:
			return a.needs(wasVoid)
		case !b.f.accepts(j, old, now):
			return a.needs(wasStale)
		case len(batch) > 1: // a recheck may wait for Redis, or for another key of the batch
			b.f.detach(j)
			b.f.Tasks.Go(func() { b.f.resolve(j, steps[K, V]{look: []*attempt[K, V]{a}}) })
			return outcome[K, V]{verdict: handedOn}
		case j.strict:
			return b.recheck(ctx, j, a, old, d, derive.All)
		case j.background:
			return b.recheck(ctx, j, a, old, d, derive.Due)
		}
		return b.recheck(ctx, j, a, old, d, derive.Lapsed)
	})
}

// recheck keeps a value without computing it again, if its sources are as they were.
func (b derived[K, V]) recheck(ctx context.Context, j *job[K, V], a *attempt[K, V], old *copies.Item[V], d *derive.Derivation, which derive.Recheck) outcome[K, V] {
	inside, err := scope.Check(j.in, scope.Rules{Impatient: j.impatient}, b.f.Fleet, []string{a.Text})
	if err != nil {
		return failed[K, V](err)
	}
	defer inside.End()
	a.Loading.Store(true)
	switch d.Reread(inside.Inside(ctx), which); {
	case ctx.Err() != nil:
		return outcome[K, V]{verdict: interrupted}
	case d.Void() || clock.Now() >= inside.HardEnd():
		return a.needs(wasVoid)
	}
	e := copies.Again(a.Key, old)
	e.Item.EndAt(inside.HardEnd())
	b.keep(&e.Item, d)
	return outcome[K, V]{verdict: answered, entry: e, answer: copies.Answer[V]{Item: &e.Item, Source: copies.FromL1}}
}

// keep has L1 serve an item for as long as its sources would be served.
func (b derived[K, V]) keep(it *copies.Item[V], d *derive.Derivation) {
	term := d.Term(clock.Now())
	if it.KeepUntil = min(term.Until, it.ExpiresAt); term.Place != nil {
		b.f.Table.Place.CompareAndSwap(nil, term.Place)
	}
}

// Hold is given one attempt, since a derived cache has no LoadMany.
func (b derived[K, V]) Hold(batch []*attempt[K, V]) (scope.Rules, func()) {
	a, table := batch[0], b.f.Table
	key := a.Key
	a.derivation = b.graph.Begin(func(basis copies.Basis) { table.Retract(key, basis) })
	return scope.Rules{Derivation: a.derivation}, func() {}
}

func (b derived[K, V]) Fill(_ *job[K, V], batch []*attempt[K, V], results []Loaded[K, V]) []fate {
	d, result := batch[0].derivation, &results[0]
	extra, refusal := d.End()
	if result.Err = cmp.Or(refusal, result.Err); result.Err != nil {
		batch[0].Withdraw() // first, so that nobody joins after a change that Void does not show
		result.outdated = d.Void()
		d.Release()
		return []fate{unstored}
	}
	if !result.cacheable() || d.Incomplete() {
		d.Release()
		result.outdated = true // nothing follows its sources any more
		return []fate{uncacheable}
	}
	result.Entry.Item.Extra = extra
	b.keep(&result.Entry.Item, d)
	return []fate{stored}
}
