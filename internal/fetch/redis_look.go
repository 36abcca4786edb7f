package fetch

import (
	"context"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/l2"
)

// maxRereads is how often a read is repeated after Redis has been checked.
const maxRereads = 3

func (b *redis[K, V]) Look(ctx context.Context, j *job[K, V], batch []*attempt[K, V]) []outcome[K, V] {
	if a := batch[0]; len(batch) == 1 && b.claimsAtOnce(j, a) {
		return []outcome[K, V]{a.needs(wasAbsent)}
	}
	return b.read(ctx, j, batch, maxRereads)
}

// claimsAtOnce saves a cache that is mostly missing a round trip: a claim returns the entry if there is one.
func (b *redis[K, V]) claimsAtOnce(j *job[K, V], a *attempt[K, V]) bool {
	return b.habits.mostlyAbsent() && j.policy == &reading && j.in == nil && !b.f.Fleet.Filtered && !b.f.Fleet.NoLoader &&
		b.f.Table.Judge.Awaited() && b.f.Table.Copy(a.Key) == nil && !b.remote.Pending(b.f.Fleet, a.Text)
}

func (b *redis[K, V]) read(ctx context.Context, j *job[K, V], batch []*attempt[K, V], rereads int) []outcome[K, V] {
	outcomes, readings, untrusted := make([]outcome[K, V], len(batch)), make([]l2.Reading, len(batch)), b.catchUp(ctx, j)
	for i, a := range batch {
		r := &readings[i]
		if r.Key, r.Extent, r.Err = b.key(a), b.habits.extent(b.f.Table.Judge), untrusted; a.locked || b.remote.Pending(b.f.Fleet, a.Text) {
			r.Err = errPending
		}
		if r.Extent == l2.Carefully && rereads == maxRereads && b.largeCopy(j, a) != nil {
			r.Extent = l2.HeadOnly
		}
	}
	b.store.ReadEach(ctx, readings)

	var again []*attempt[K, V]
	var doubted []string // keys whose servers are to be checked first
	for i, a := range batch {
		switch r := &readings[i]; {
		case r.Err == nil && r.Extent == l2.HeadOnly:
			outcomes[i] = b.examineHead(j, a, r.Entry)
		case r.Err == nil:
			outcomes[i] = b.examine(ctx, j, a, r.Entry)
		case ctx.Err() != nil:
			outcomes[i].verdict = interrupted
		default:
			if outcomes[i] = b.withoutReading(j, a, r.Err, rereads > 0); outcomes[i].verdict == busy {
				doubted = append(doubted, r.Key)
			}
		}
		if outcomes[i].verdict == busy {
			again = append(again, a)
		}
	}
	if len(again) == 0 {
		return outcomes
	}
	if !b.awaitVerdicts(ctx, doubted) {
		rereads = 1
	}
	for i, second := 0, b.read(ctx, j, again, rereads-1); len(second) > 0; i++ {
		if outcomes[i].verdict == busy {
			outcomes[i], second = second[0], second[1:]
		}
	}
	return outcomes
}

// catchUp makes sure that what Redis has can be judged: that its keys mean what this build's do, and that
// the ledger has every Clear, where having heard of most will not do.
func (b *redis[K, V]) catchUp(ctx context.Context, j *job[K, V]) error {
	if err := b.f.Fleet.CheckKeyOrder(ctx); err != nil {
		return err
	}
	if err := b.remote.AwaitDeferredTags(ctx, b.f.Fleet); err != nil {
		return err
	}
	switch judge := b.f.Table.Judge; {
	case !judge.Awaited() && judge.Mode() != health.Down:
		return b.remote.Sync(ctx)
	case j.strict:
		return j.in.CatchUp(ctx, b.remote)
	}
	return nil
}

// awaitVerdicts is awaitVerdict for the servers of some keys, and reports whether all have answered.
func (b *redis[K, V]) awaitVerdicts(ctx context.Context, keys []string) (answered bool) {
	answered, checked := true, map[string]bool{}
	for _, key := range keys {
		if master := b.store.MasterOf(key); !checked[master] {
			checked[master] = true
			answered = b.store.Reaches(key) && b.awaitVerdict(ctx, key) == nil && answered
		}
	}
	return answered
}

// awaitVerdict waits until the server has answered a check, or its breaker has opened.
func (b *redis[K, V]) awaitVerdict(ctx context.Context, key string) error {
	err := b.remote.AwaitVerdict(ctx, key)
	if err != nil && ctx.Err() == nil && b.store.Reaches(key) { // it takes two failures
		err = b.remote.AwaitVerdict(ctx, key)
	}
	return err
}

// largeCopy returns the key's copy, if it is large and would do if Redis still had the same.
func (b *redis[K, V]) largeCopy(j *job[K, V], a *attempt[K, V]) *copies.Item[V] {
	if old := b.f.Table.Copy(a.Key); old.Checksum() != 0 && b.f.accepts(j, old, clock.Now()) && b.f.Table.Validity(old) != validity.Void {
		return old
	}
	return nil
}

// examineHead keeps a large value that has not changed, so that it is neither sent nor decoded again.
func (b *redis[K, V]) examineHead(j *job[K, V], a *attempt[K, V], head l2.Entry) outcome[K, V] {
	old, now := b.largeCopy(j, a), clock.Now()
	if old == nil || old.Checksum() != head.Checksum() {
		return outcome[K, V]{verdict: busy}
	}
	e := copies.Again(a.Key, old)
	b.f.Table.Keep(&e.Item, now)
	return foundEntry(e, copies.FromL2, now)
}
