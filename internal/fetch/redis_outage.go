package fetch

import (
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/l2"
)

// What a miss does when Redis cannot be used for its key: it serves the copy in L1, if copies.Term
// allows that; or asks again, if the trouble may be over; or goes on without Redis.

func (b *redis) afterFailedRead(req *request, m *miss, cause error, mayReread bool) outcome {
	worthRereading := false
	switch {
	case !b.store.Reaches(b.key(m)): // an outage
		if o, served := b.standIn(req, m, copies.RedisDown); served {
			return o
		}
	case errors.Is(cause, errPending): // Redis is there, but has a value that this instance has invalidated
	case errors.Is(cause, l2.ErrBehind), errors.Is(cause, l2.ErrDown): // it is being checked for lost writes, or has just come back
		worthRereading = true
	default: // one slow or failed reply, or no place in the queue
		if l2.IsTimeout(cause) {
			b.habits.sawNothingInTime()
		}
		if o, served := b.standIn(req, m, copies.RedisSlow); served {
			return o
		}
		worthRereading = !errors.Is(cause, l2.ErrBacklog)
	}
	if worthRereading && mayReread {
		return outcome{state: needsReread}
	}
	return b.withoutRedis(req, m, cause)
}

// spareCopy returns the key's copy, if the request would take one that Redis has not confirmed.
func (b *redis) spareCopy(req *request, m *miss) *copies.Item {
	if req.trust != trustCopies {
		return nil
	}
	return b.Table.Held(m.Key)
}

// standIn answers with the copy that Redis was to confirm, if that is allowed. The copy is installed
// again for its new term, a second at most, and one that is stale by then starts a refresh.
func (b *redis) standIn(req *request, m *miss, backing copies.Backing) (o outcome, served bool) {
	old := b.spareCopy(req, m)
	if old == nil {
		return o, false
	}
	key, now := b.key(m), clock.Now()
	term := b.Table.Term(old, copies.Situation{
		Now: now, Validity: b.Table.Validity(old), Want: req.want, Redis: backing,
		Outage: b.remote.LastOutage(key),
		Grace:  b.OutageGrace, Spread: time.Duration(copies.Draw(m.Text) * float64(b.OutageGrace)),
		LastAnswer: b.store.LastAnswerAbout(key), DoubtedSince: b.Table.DoubtedSince(old),
	})
	switch {
	case term.As == copies.Unusable:
		return o, false
	case term.Until <= now: // for this read alone
		return outcome{state: answered, answer: copies.Answer{Item: old, Source: copies.FromL1, Stale: true}}, true
	}
	return found(b.Table.Extend(m.Key, old, term, now), copies.FromL1, now), true
}

// withoutRedis has the key loaded for this instance alone, by the local backend.
func (b *redis) withoutRedis(req *request, m *miss, cause error) outcome {
	switch {
	case !req.loads() && errors.Is(cause, errPending): // so it is known to be gone
		return m.needs(wasAbsent)
	case errors.Is(cause, l2.ErrBacklog): // the trouble is this instance's, and the database is not to have it
		return failed(cause)
	case req.ifNoRedis == reportUnavailable:
		return failed(b.unavailable(cause))
	case b.Fleet.Strong: // no lock holds this load off, so it is only for those already waiting
		m.Withdraw()
	}
	m.reason = noRedis
	return outcome{state: rerouted, backend: local{b.Fetcher}}
}

// passingTrouble is a failure that is no outage, and may be tried again for so long.
type passingTrouble struct {
	error
	patience time.Duration
}

func (t passingTrouble) Unwrap() error { return t.error }

func (b *redis) unavailable(cause error) error {
	if errors.Is(cause, errPending) && b.Table.Judge.Mode() != health.Down || l2.IsTimeout(cause) {
		cause = passingTrouble{cause, b.remote.Patience()}
	}
	return fmt.Errorf("%w: %w", fleet.ErrUnavailable, cause)
}
