package fetch

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

// shortRest is the rest after a failed refresh that an instance waits out even if its own loads fail.
const shortRest = copies.RetryEvery / 4

var errLeftAlone = errors.New("tier: another instance is at work on the key, or failed a moment ago")

func (b *redis) Acquire(req *request, batch []*miss) {
	terms := b.Table.Judge.Terms()
	if b.Table.Judge.BypassLeft() > 0 { // it began just now, and its Clear would not void what is loaded on these terms
		each(batch, func(*miss) outcome { return outcome{state: rerouted, backend: bypassed{local{b.Fetcher}}} })
		return
	}
	terms.Background, terms.Failing, terms.Size = req.background(), b.failing.Load(), b.habits.likelySize()
	asked := make([]l2.LeaseRequest, 0, 1) // so that one key's is on the stack
	for _, m := range batch {
		r := l2.LeaseRequest{Key: b.key(m), Seen: m.seen, QueuedOn: m.queuedOn, Token: m.lastToken}
		if r.QueuedOn != "" {
			r.Wake = b.Fleet.WakeMessage(m.Text)
		}
		asked, m.began, m.stamp = append(asked, r), clock.Now(), terms.Stamp
	}
	b.store.AcquireEach(context.Background(), terms, asked)
	var unsure []string
	for i := range asked {
		if err := asked[i].Reply.Err; err != nil && !errors.Is(err, l2.ErrBacklog) {
			unsure = append(unsure, asked[i].Key)
		}
	}
	if len(unsure) > 0 {
		b.awaitChecks(b.Tasks.Life, unsure)
	}
	for i, m := range batch {
		m.outcome = b.afterAsking(req, m, &asked[i].Reply)
	}
}

func (b *redis) afterAsking(req *request, m *miss, reply *l2.LeaseReply) outcome {
	switch m.lastToken = reply.Unanswered; {
	case reply.Err != nil && !errors.Is(reply.Err, l2.ErrBacklog) && m.unanswered < maxRereads && b.store.Reaches(b.key(m)):
		m.unanswered++
		return outcome{state: needsLease} // one slow reply is no outage
	case reply.Err != nil:
		return b.withoutRedis(req, m, reply.Err)
	case reply.Status == l2.Changed:
		return b.afterChange(req, m, reply)
	case reply.Status != l2.Granted:
		return b.whileBusy(req, m, reply)
	}
	m.lease, m.intact, m.readersTurn = reply.Lease, reply.Intact, reply.ReadersTurn
	m.earlyUntil = m.began.Add(slowLoad * clock.Now().Sub(m.began))
	if reply.Left > 0 {
		m.lagDeadline = clock.Now().Add(reply.Left)
	}
	return outcome{state: granted}
}

// afterChange looks at the entry that another has stored meanwhile.
func (b *redis) afterChange(req *request, m *miss, reply *l2.LeaseReply) (o outcome) {
	m.queuedOn = ""
	if reply.Behind || b.doubt(m, reply.Entry) != nil {
		b.look(b.Tasks.Life, req, []*miss{m})
		o = m.outcome
	} else {
		o = b.examine(b.Tasks.Life, req, m, reply.Entry)
	}
	if o.state == needsFilter || o.state == interrupted {
		o.state = needsLease
	}
	return o
}

func (b *redis) whileBusy(req *request, m *miss, reply *l2.LeaseReply) outcome {
	switch {
	case req.ifBusy == loadAlone:
		m.locked, m.reason = reply.Status == l2.Locked, wasLocked
		m.Withdraw()
		return outcome{state: rerouted, backend: local{b.Fetcher}}
	case req.ifBusy == leaveAlone, reply.Status == l2.Resting && reply.Left > shortRest && b.failing.Load():
		return failed(errLeftAlone)
	case req.ifBusy == queueUp && reply.Status == l2.Locked:
		m.queuedOn = reply.Lock
	}
	return outcome{state: busy, pause: max(reply.Left, time.Microsecond)}
}

func (b *redis) Hold(batch []*miss) (rules scope.Rules, stop func()) {
	leases := make([]l2.Lease, len(batch))
	for i, m := range batch {
		leases[i], rules.NoWait = m.lease, rules.NoWait || m.readersTurn
	}
	rules.AskRedis = true
	return rules, b.store.KeepAlive(leases...)
}

func (b *redis) Fill(req *request, batch []*miss, results []loaded) {
	releases := make([]l2.Release, 0, 1)
	for i, m := range batch {
		release, status := b.releaseOf(req, m, &results[i])
		if results[i].offered {
			release.Sent = m.AnswerLeader
		}
		releases, results[i].status = append(releases, release), status
	}
	b.store.ReleaseEach(context.Background(), releases)
	for i := range releases {
		switch release, result := &releases[i], &results[i]; {
		case release.Err != nil && req.redisOnly:
			result.err = b.unavailable(release.Err)
		// What a caller may have been given must cost its next read no load. It is kept as a load in an outage is.
		case release.Err != nil && result.status == stored && !result.offered:
			result.status = unconfirmed
		case release.Err == nil && !release.Held:
			result.status = overtaken
		case result.status == stored:
			b.Table.Keep(result.item, clock.Now())
			if release.Checksum != 0 {
				result.item.SetChecksum(release.Checksum)
			}
		}
	}
}

// releaseOf says how a lease is to end, and what that will mean if Redis agrees.
func (b *redis) releaseOf(req *request, m *miss, result *loaded) (l2.Release, status) {
	r := l2.Release{Lease: m.lease, Wake: b.Fleet.WakeMessage(m.Text)}
	switch {
	case result.err != nil:
		r.Action = req.ifFailed
		if m.Loading.Load() && !errors.Is(result.err, tasks.ErrClosed) && !errors.Is(result.err, errCallerLeft) {
			r.Wake = b.Fleet.FailureMessage(m.Text)
		}
		return r, notStored
	case result.cacheable() && b.Table.Judge.Accepts(m.stamp, result.item.Tags()): // the tags are known only now
		r.Action, r.Record, r.Beside = l2.Fill, b.recordOf(result, m.stamp), b.otherShape(m)
		b.habits.weigh(r.Record.Size() + 1)
		b.warnOfSize(b.Tasks.Life, &r.Record)
		return r, stored
	}
	r.Action = l2.Drop
	// A deploy's other half keeps its record, unless that has a row which is gone, or the reverse.
	if other := b.otherShape(m); other != nil && other.NotFound == result.item.NotFound {
		r.Action, r.Record = l2.Fill, *other
	}
	return r, uncacheable
}
