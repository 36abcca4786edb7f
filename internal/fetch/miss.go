package fetch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/tasks"
)

// A miss, in order. One key is a batch of one.
//
//	look -> filter -> acquire the lease -> load -> fill -> install

var errHeldTooLong = fmt.Errorf("tier: another load or an Update held the key past LoadTimeout: %w", context.DeadlineExceeded)

var errFailedElsewhere = errors.New("tier: the key's load has just failed twice on other instances, whose logs or metrics have the cause")

// steps sorts misses by the step that each needs next.
type steps struct {
	look, filter, acquire, load []*miss
	pause                       time.Duration // the longest to wait before asking for a lease
}

// lead looks on the caller's goroutine, which spares a Redis hit a goroutine. The rest goes on without it.
func (f *Fetcher) lead(req *request, batch []*miss) {
	f.route(req)
	req.backend.Look(req.ctx, req, batch)
	next := f.sort(req, batch)
	if len(next.look)+len(next.filter)+len(next.acquire) > 0 {
		f.detach(req)
		f.Tasks.Go(func() { f.resolve(req, next) })
	}
}

// resolve sees misses through.
func (f *Fetcher) resolve(req *request, next steps) {
	if len(next.look) > 0 {
		req.backend.Look(f.Tasks.Life, req, next.look)
		more := f.sort(req, next.look)
		fail(more.look, tasks.ErrClosed)
		next.filter, next.acquire = append(next.filter, more.filter...), append(next.acquire, more.acquire...)
	}
	batch := append(next.acquire, f.filter(req, next.filter)...) //nolint:gocritic // next is not used again
	for len(batch) > 0 {
		n := len(batch)
		if f.LoadMany == nil {
			n = 1
		}
		together := batch[:n:n]
		switch batch = batch[n:]; {
		case req.paced:
			f.pace(req, together)
		case len(batch) > 0:
			f.Tasks.Go(func() { f.loadAndFill(req, f.acquire(req, loadPermit{}, together)) })
		default:
			f.loadAndFill(req, f.acquire(req, loadPermit{}, together))
		}
	}
}

// filter answers for the keys that are known not to exist, caching nothing, and returns the others.
func (f *Fetcher) filter(req *request, batch []*miss) (admitted []*miss) {
	if !f.Fleet.Filtered || len(batch) == 0 || req.ifAbsent == justLoad {
		return batch
	}
	for i, rejected := range f.Fleet.Filter.Rejects(f.Tasks.Life, textsOf(batch)) {
		m := batch[i]
		if !rejected {
			admitted = append(admitted, m)
			continue
		}
		f.install(m, copies.Answer{Item: f.passingNotFound(m.Key), Source: copies.FromFilter})
		if f.Rejected != nil {
			f.Rejected(m.Key)
		}
	}
	return admitted
}

// grant is misses that have their leases, and their permit if that came first.
type grant struct {
	batch  []*miss
	permit loadPermit
}

// acquire asks for each key's lease until that is granted or another has filled the key. It returns those that
// were granted last. The others are loaded meanwhile, so overlapping batches cannot deadlock.
func (f *Fetcher) acquire(req *request, given loadPermit, batch []*miss) (last grant) {
	var wakeUps *fleet.WakeUps // most misses never wait
	defer func() { wakeUps.Stop() }()
	for giveUp := clock.Now().Add(req.patience); len(batch) > 0; batch = f.afterFailures(req, wakeUps, batch) {
		permit, err := f.permitBeforeLease(req, given)
		if given = (loadPermit{}); err != nil {
			fail(batch, err)
			return last
		}
		heard := f.Fleet.WakeCount()
		req.backend.Acquire(req, batch)
		next := f.sort(req, batch)
		batch = next.acquire
		switch {
		case len(next.load) == 0:
			permit.giveBack()
		case len(batch) == 0:
			return grant{next.load, permit}
		default:
			f.Tasks.Go(func() { f.loadAndFill(req, grant{next.load, permit}) })
		}
		if len(batch) == 0 {
			return last
		}
		if wakeUps == nil {
			wakeUps = f.Fleet.WakeUpsSince(heard, textsOf(batch))
		}
		switch {
		case clock.Now() >= giveUp:
			fail(batch, errHeldTooLong)
			return last
		case next.pause > 0 && !wakeUps.Wait(req.waiting, min(next.pause, giveUp.Sub(clock.Now()))):
			fail(batch, tasks.ErrClosed)
			return last
		}
	}
	return last
}

// afterFailures returns the misses that go on waiting. None sits through more than two failed loads.
func (f *Fetcher) afterFailures(req *request, wakeUps *fleet.WakeUps, batch []*miss) (waiting []*miss) {
	var alone []*miss
	for _, m := range batch {
		switch instances := wakeUps.Failures(m.Text); {
		case len(instances) < 2:
			waiting = append(waiting, m)
		case slices.Min(instances) != slices.Max(instances) || req.background():
			m.Finish(failure(errFailedElsewhere))
		default: // perhaps only that instance cannot reach the database
			m.Withdraw()
			alone = append(alone, m)
		}
	}
	if len(alone) > 0 {
		f.reroute(req, local{f}, alone...)
	}
	return waiting
}

// loadAndFill loads keys whose leases were granted. Nothing that matters may follow it on
// its goroutine, which a loader can keep or end.
func (f *Fetcher) loadAndFill(req *request, granted grant) {
	batch := granted.batch
	if len(batch) == 0 {
		return
	}
	rules, stop := req.backend.Hold(batch)
	then := func(results []loaded) {
		stop()
		f.fill(req, batch, results)
	}
	if permit, err := f.permitAfterLease(req, granted.permit); err != nil {
		then(failures(err, len(batch)))
	} else {
		f.load(req, permit, rules, batch, then)
	}
}

// fill ends the leases, and then the misses. L1 takes no value that the backend has refused.
func (f *Fetcher) fill(req *request, batch []*miss, results []loaded) {
	if offered := f.offerEarly(req, batch, results); offered > 0 {
		defer f.filling.Add(-offered)
	}
	req.backend.Fill(req, batch, results)
	if errors.Is(results[0].err, errQueueing) {
		req = f.queueing(req)
		f.loadAndFill(req, f.acquire(req, loadPermit{}, batch))
		return
	}
	for i, m := range batch {
		f.deliver(req, m, &results[i])
	}
}

// deliver ends a miss with what was loaded for it.
func (f *Fetcher) deliver(req *request, m *miss, result *loaded) {
	answer := copies.Answer{Item: result.item, Source: copies.FromLoader, Overtaken: result.status == overtaken || result.outdated}
	switch {
	case result.err != nil:
		answer.Item, answer.Err = nil, result.err
		m.Finish(answer)
	case result.status == stored:
		f.install(m, answer)
	case result.status == unconfirmed && !f.Fleet.Strong: // it is not served, but shows the old value to be old
		result.item.KeepUntil = clock.Now()
		f.install(m, answer)
	case result.status == uncacheable && req.ifBusy != loadAlone: // else it may rest on a write that has not committed
		f.install(m, answer) // it has no life, so this removes the old copy and tells the followers
	default:
		m.Finish(answer)
	}
}

func (f *Fetcher) install(m *miss, answer copies.Answer) {
	f.Table.Install(&m.Flight, answer.Item)
	m.Finish(answer)
}

// sort ends the misses that have their answer, sends on those that need another backend, and returns the rest.
func (f *Fetcher) sort(req *request, batch []*miss) (next steps) {
	var due []copies.Key
	next.pause = TakeoverTime
	for _, m := range batch {
		o := &m.outcome
		if !req.loads() && (o.state == needsFilter || o.state == needsLease) {
			*o = f.unloaded(req, m)
		}
		if o.state == needsLease || o.state == busy {
			next.pause = min(next.pause, o.pause)
		}
		if o.state == answered && o.install && f.installFound(req, m, o.answer.Item) {
			due = append(due, m.Key)
		}
	}
	next.look, next.filter = inState(batch, interrupted), inState(batch, needsFilter)
	next.acquire, next.load = inState(batch, needsLease, busy), inState(batch, granted)
	ended, leaving := inState(batch, answered), inState(batch, queued, rerouted, handedOn)
	if len(leaving) > 0 {
		f.sendOn(req, leaving)
	}
	f.refresh(req.caller, due) // before they finish, so that a reader with WaitFresh finds it
	for _, m := range ended {
		m.Finish(m.outcome.answer)
	}
	return next
}

// sendOn gives misses to other goroutines, whose outcomes they are from then on.
func (f *Fetcher) sendOn(req *request, batch []*miss) {
	together := map[backend][]*miss{}
	for _, m := range batch {
		switch to := m.outcome.backend; m.outcome.state {
		case handedOn:
			f.detach(req)
			f.Tasks.Go(func() { f.resolve(req, steps{look: []*miss{m}}) })
		case queued:
			f.reroute(req, to, m)
		default:
			together[to] = append(together[to], m)
		}
	}
	for to, batch := range together {
		f.reroute(req, to, batch...)
	}
}

// unloaded is the outcome of a miss that has found nothing, and is not to load.
func (f *Fetcher) unloaded(req *request, m *miss) outcome {
	if req.ifAbsent == reportNotCached {
		return failed(errNotCached)
	}
	return outcome{state: answered, install: true, answer: copies.Answer{Item: f.passingNotFound(m.Key), Source: copies.FromLoader}}
}

// installFound reports whether the read is to start a refresh of the item.
func (f *Fetcher) installFound(req *request, m *miss, it *copies.Item) (due bool) {
	f.Table.Install(&m.Flight, it)
	now := clock.Now()
	return !req.background() && (now >= it.StaleAt || f.Table.DueAhead(it, now) && it.ClaimRenewal())
}

func (f *Fetcher) reroute(req *request, to backend, batch ...*miss) {
	f.detach(req)
	moved := req.by(to)
	f.Tasks.Go(func() { f.resolve(moved, steps{acquire: batch}) })
}

func fail(batch []*miss, err error) {
	for _, m := range batch {
		m.Finish(failure(err))
	}
}
