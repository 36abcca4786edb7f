package fetch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

// shortRest is the rest after a failed refresh that is better waited out than given up on.
const shortRest = copies.RetryEvery / 4

var (
	errPending   = errors.New("an invalidation of the key has not reached Redis")
	errLeftAlone = errors.New("tier: another instance is at work on the key, or failed a moment ago")
)

// redis is the backend that all instances share.
type redis[K comparable, V any] struct {
	f      *Fetcher[K, V]
	remote *fleet.Remote
	store  *l2.Store
	habits habits
	shapes shapes
}

func newRedis[K comparable, V any](f *Fetcher[K, V], remote *fleet.Remote) *redis[K, V] {
	return &redis[K, V]{
		f: f, remote: remote, store: remote.Store,
		shapes: shapes{cache: f.Fleet, store: remote.Store, opens: f.Values.Opens, schema: f.Values.Schema},
	}
}

func (b *redis[K, V]) key(a *attempt[K, V]) string { return b.store.Key(b.f.Fleet.Name, a.Text) }

func (b *redis[K, V]) Claim(j *job[K, V], batch []*attempt[K, V]) []outcome[K, V] {
	terms, claims := b.f.Table.Judge.Terms(), make([]l2.Claim, len(batch))
	if b.f.Table.Judge.BypassLeft() > 0 { // it came after the job's route, and the terms' stamp is past its Clear
		return slices.Repeat([]outcome[K, V]{{verdict: rerouted, backend: bypassed[K, V]{local[K, V]{b.f}}}}, len(batch))
	}
	terms.Background = j.background
	for i, a := range batch {
		claims[i] = l2.Claim{Key: b.key(a), Seen: a.seen, QueuedOn: a.queuedOn, Wake: b.f.Fleet.WakeMessage(a.Text)}
		a.began, a.stamp = clock.Now(), terms.Stamp
	}
	outcomes := make([]outcome[K, V], len(batch))
	for i, grant := range b.store.AcquireEach(context.Background(), terms, claims) {
		outcomes[i] = b.judgeGrant(j, batch[i], &grant)
	}
	return outcomes
}

func (b *redis[K, V]) judgeGrant(j *job[K, V], a *attempt[K, V], g *l2.Grant) outcome[K, V] {
	switch {
	case l2.IsTimeout(g.Err) && b.habits.large.Load() && b.awaitVerdict(b.f.Tasks.Life, b.key(a)) == nil:
		return outcome[K, V]{verdict: busy} // another's large value was in the way
	case g.Err != nil:
		return b.withoutRedis(j, a, g.Err)
	case g.Verdict == l2.Granted:
		if a.lease, a.intact, a.readersTurn = g.Lease, g.Intact, g.ReadersTurn; g.Left > 0 {
			a.lagDeadline = clock.Now().Add(g.Left)
		}
		return outcome[K, V]{verdict: granted}
	case g.Verdict == l2.Changed:
		a.queuedOn = ""
		var o outcome[K, V]
		if g.Behind {
			o = b.read(b.f.Tasks.Life, j, []*attempt[K, V]{a}, maxRereads)[0]
		} else {
			o = b.examine(b.f.Tasks.Life, j, a, g.Entry)
		}
		if o.verdict == needsFilter || o.verdict == interrupted {
			o.verdict = needsClaim
		}
		return o
	case j.impatient:
		a.locked, a.reason = g.Verdict == l2.Locked, wasLocked
		a.Withdraw()
		return outcome[K, V]{verdict: rerouted, backend: local[K, V]{b.f}}
	case j.patient, g.Verdict == l2.Resting && g.Left > shortRest:
		return failed[K, V](errLeftAlone)
	case g.Verdict == l2.Locked && !j.background:
		a.queuedOn = g.Lock
	}
	return outcome[K, V]{verdict: busy, pause: max(g.Left, time.Microsecond)}
}

func (b *redis[K, V]) Hold(batch []*attempt[K, V]) (rules scope.Rules, stop func()) {
	leases := make([]l2.Lease, len(batch))
	for i, a := range batch {
		leases[i], rules.Impatient = a.lease, rules.Impatient || a.readersTurn
	}
	rules.Strict = true
	return rules, b.store.Keep(leases...)
}

func (b *redis[K, V]) Fill(j *job[K, V], batch []*attempt[K, V], results []Loaded[K, V]) []fate {
	settlements, fates := make([]l2.Settlement, len(batch)), make([]fate, len(batch))
	for i, a := range batch {
		s := l2.Settlement{Lease: a.lease, Wake: b.f.Fleet.WakeMessage(a.Text)}
		switch result := &results[i]; {
		case result.Err != nil:
			if s.Action = j.onFailure; a.Loading.Load() && !errors.Is(result.Err, tasks.ErrClosed) && !errors.Is(result.Err, errCallerLeft) {
				s.Wake = b.f.Fleet.FailureMessage(a.Text)
			}
		case result.cacheable() && b.f.Table.Judge.Accepts(a.stamp, result.Entry.Item.Tags()): // the tags are known only now
			s.Action, s.Record, s.Beside, fates[i] = l2.Fill, b.recordOf(result, a.stamp), b.otherShape(a), stored
			b.warnOfSize(b.f.Tasks.Life, &s.Record)
		default:
			s.Action, fates[i] = l2.Drop, uncacheable
			// A deploy's other half keeps its record, unless that has a row which is gone, or the reverse.
			if other := b.otherShape(a); other != nil && other.NotFound == result.Entry.Item.NotFound {
				s.Action, s.Record = l2.Fill, *other
			}
		}
		settlements[i] = s
	}
	for i, settled := range b.store.SettleEach(context.Background(), settlements) {
		switch {
		case settled.Err != nil && j.needsRedis:
			results[i].Err = b.unavailable(settled.Err)
		case settled.Err != nil && fates[i] == stored:
			fates[i] = unconfirmed
		case settled.Err == nil && !settled.Held:
			fates[i] = overtaken
		case fates[i] == stored:
			b.f.Table.Keep(&results[i].Entry.Item, clock.Now())
			if sum := settlements[i].Checksum; sum != 0 {
				results[i].Entry.Item.SetChecksum(sum)
			}
		}
	}
	return fates
}
