package fetch

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/tasks"
)

// lockPoll is how often background work asks whether an Update of this instance has ended.
const lockPoll = 10 * time.Millisecond

// local is the backend that stores nothing, so that loads are for this instance's L1 alone: with
// LocalOnly, in an outage, or while Redis still holds a value that this instance has invalidated.
type local struct{ *Fetcher }

func (local) Admit(copies.Key) error { return nil }

func (b local) Outlasted(r *refresh) bool {
	return b.shared != nil && clock.Now().Sub(r.since) > copies.RetryEvery && b.shared.store.Reaches(b.shared.key(r.batch[0]))
}

// Look is for LocalOnly. A miss that Redis has failed has had its look, and comes in at Acquire.
func (b local) Look(_ context.Context, req *request, batch []*miss) {
	each(batch, func(m *miss) outcome {
		old, now := b.Table.Copy(m.Key), clock.Now()
		if old == nil {
			return outcome{state: needsFilter}
		}
		s := copies.Situation{Now: now, Validity: b.Table.Validity(old), Want: req.want, Redis: copies.NoRedis}
		switch term := b.Table.Term(old, s); {
		case term.As == copies.AsItIs:
			return outcome{state: answered, answer: old.Answer(copies.FromL1, now)}
		case term.As == copies.Refreshing:
			return found(b.Table.Extend(m.Key, old, term, now), copies.FromL1, now)
		case s.Validity == validity.Void:
			return m.needs(wasVoid)
		}
		return m.needs(wasStale)
	})
}

func (b local) Acquire(req *request, batch []*miss) {
	each(batch, func(m *miss) outcome {
		switch {
		case !m.locked && !b.Fleet.Locked(m.Text):
			return b.grant(m)
		case m.locked, req.ifBusy == loadAlone:
			m.locked, m.reason = true, wasLocked
			return b.grant(m)
		case req.ifBusy == queueUp:
			return outcome{state: queued, backend: behindWriters{b}}
		}
		return outcome{state: busy, pause: lockPoll}
	})
}

func (b local) grant(m *miss) outcome {
	m.began, m.lagDeadline = clock.Now(), b.Fleet.LagDeadline(m.Text)
	return outcome{state: granted}
}

func (local) Hold([]*miss) (scope.Rules, func()) { return scope.Rules{}, func() {} }

func (b local) Fill(_ *request, _ []*miss, results []loaded) {
	for i := range results {
		result := &results[i]
		result.status = uncacheable
		if result.cacheable() {
			result.status = stored
			b.Table.Keep(result.item, clock.Now())
		}
	}
}

// behindWriters is local for one key that an Update of this instance has. The load takes a turn among the writers.
type behindWriters struct{ local }

func (b behindWriters) Acquire(req *request, batch []*miss) {
	each(batch, func(m *miss) outcome {
		ctx, cancel := context.WithTimeout(req.waiting, b.LoadTimeout+TakeoverTime)
		defer cancel()
		var err error
		m.unlock, err = b.Fleet.AwaitWriters(ctx, m.Text)
		switch {
		case err == nil:
			return b.grant(m)
		case req.waiting.Err() != nil:
			return failed(tasks.ErrClosed)
		}
		return failed(errHeldTooLong)
	})
}

func (behindWriters) Hold(batch []*miss) (scope.Rules, func()) {
	return scope.Rules{NoWait: true}, batch[0].unlock
}
