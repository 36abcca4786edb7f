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
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/tasks"
)

// A miss, in order. One key is a batch of one.
//
//	L1 -> join or lead -> look -> filter -> claim -> load -> fill -> install

// takeoverTime is what a waiter allows, beyond the holder's LoadTimeout, for a dead holder's lease.
const takeoverTime = 3 * time.Second

var errHeldTooLong = fmt.Errorf("tier: another load or an Update held the key past LoadTimeout: %w", context.DeadlineExceeded)

var errFailedElsewhere = errors.New("tier: the key's load has just failed twice on other instances, whose logs or metrics have the cause")

// Read is one key that a caller wants, and its answer.
type Read[K comparable, V any] struct {
	Key    K
	Answer copies.Answer[V]

	flight *copies.Flight[K, V] // nil once it has its answer
	joined bool                 // another caller leads the flight
	late   bool                 // the flight's load had begun before the caller
}

// Read answers reads of distinct keys, by the time that ctx ends.
func (f *Fetcher[K, V]) Read(ctx context.Context, reads []Read[K, V]) {
	c := caller[V]{ctx: ctx, in: scope.Of(ctx)}
	if c.in != nil {
		f.readInside(c, reads)
		return
	}
	f.serve(c, reads)
	f.fetchRest(c, reads)
}

// ReadOne is Read for one key. A batch lives on the heap, so a usual hit makes none.
func (f *Fetcher[K, V]) ReadOne(ctx context.Context, key K) copies.Answer[V] {
	return f.readOne(caller[V]{ctx: ctx, in: scope.Of(ctx)}, key)
}

func (f *Fetcher[K, V]) readOne(c caller[V], key K) copies.Answer[V] {
	if c.in != nil {
		reads := []Read[K, V]{{Key: key}}
		f.readInside(c, reads)
		return reads[0].Answer
	}
	answer, hit := f.Table.Serve(key)
	if hit && f.Table.DueAhead(answer) {
		f.refresh(c, []K{key})
	}
	if hit && (!answer.Stale || f.WaitFresh == 0) {
		return answer
	}
	reads := []Read[K, V]{{Key: key, Answer: answer}}
	f.fetchRest(c, reads)
	return reads[0].Answer
}

// serve answers the reads that L1 can.
func (f *Fetcher[K, V]) serve(c caller[V], reads []Read[K, V]) {
	var due []K
	for i := range reads {
		r := &reads[i]
		if r.Answer, _ = f.Table.Serve(r.Key); r.Answer.Hit && f.Table.DueAhead(r.Answer) {
			due = append(due, r.Key)
		}
	}
	f.refresh(c, due)
}

// fetchRest answers the others.
func (f *Fetcher[K, V]) fetchRest(c caller[V], reads []Read[K, V]) {
	for rest := reads; len(rest) > 0; {
		rest = rest[f.fetch(c, rest):]
	}
	if f.WaitFresh == 0 || c.strict || c.impatient {
		return
	}
	for i, deadline := 0, clock.Now().Add(f.WaitFresh); i < len(reads); i++ {
		if reads[i].Answer.Stale {
			f.awaitRefresh(c, reads[i:i+1], deadline)
		}
	}
}

// fetch answers the first fleet.Batch reads that were no hits, and returns how many reads it has passed.
func (f *Fetcher[K, V]) fetch(c caller[V], reads []Read[K, V]) (passed int) {
	since := f.Table.Judge.Seq()
	passed = f.joinOrLead(c, reads)
	if c.in != nil {
		f.leaveQueuedFlights(c, reads[:passed])
	}
	for i := range passed {
		for r := &reads[i]; r.flight != nil; {
			flight := r.flight
			r.Answer, r.flight = flight.Wait(c.ctx), nil
			if errors.Is(r.Answer.Err, errCallerLeft) || f.Table.Outdated(flight, r.Answer, since, r.late) {
				f.joinOrLead(c.alone(), reads[i:i+1])
				r.late = false // any flight that there is now began after the caller
			}
		}
	}
	return passed
}

// joinOrLead gives each such read a flight, or else a refusal.
func (f *Fetcher[K, V]) joinOrLead(c caller[V], reads []Read[K, V]) (passed int) {
	if !slices.ContainsFunc(reads, func(r Read[K, V]) bool { return !r.Answer.Hit }) {
		return len(reads)
	}
	refusal, j := f.enter(c.ctx), f.newJob(c, &reading)
	if refusal.Err == nil {
		defer f.Tasks.Leave()
	}
	var led []*attempt[K, V]
	for ; passed < len(reads) && len(led) < fleet.Batch; passed++ {
		r := &reads[passed]
		if r.Answer.Hit {
			continue
		}
		a, err := f.newAttempt(j, r.Key)
		if r.Answer = refusal; err != nil {
			r.Answer = copies.Answer[V]{Err: err}
		}
		if r.Answer.Err == nil {
			r.flight = f.Table.Join(&a.Flight)
			if r.late, r.joined = r.flight.Loading.Load(), r.flight != &a.Flight; !r.joined {
				led = append(led, a)
			}
		}
	}
	if len(led) > 0 {
		f.lead(j, led)
	}
	return passed
}

// lead looks on the caller's goroutine, which spares an L2 hit a goroutine. The rest goes on without it.
func (f *Fetcher[K, V]) lead(j *job[K, V], batch []*attempt[K, V]) {
	f.route(j)
	next := f.triage(j, batch, j.backend.Look(j.ctx, j, batch))
	if len(next.look)+len(next.filter)+len(next.claim) > 0 {
		f.detach(j)
		f.Tasks.Go(func() { f.resolve(j, next) })
	}
}

// steps sorts attempts by the step that each needs next.
type steps[K comparable, V any] struct {
	look, filter, claim, load []*attempt[K, V]
	pause                     time.Duration // the longest to wait before claiming
}

// resolve sees attempts through.
func (f *Fetcher[K, V]) resolve(j *job[K, V], next steps[K, V]) {
	if len(next.look) > 0 {
		more := f.triage(j, next.look, j.backend.Look(f.Tasks.Life, j, next.look))
		f.fail(more.look, tasks.ErrClosed)
		next.filter, next.claim = append(next.filter, more.filter...), append(next.claim, more.claim...)
	}
	batch := append(next.claim, f.filter(j, next.filter)...) //nolint:gocritic // next is not used again
	for len(batch) > 1 && f.LoadMany == nil {
		one := batch[:1:1]
		f.Tasks.Go(func() { f.contend(j, one) })
		batch = batch[1:]
	}
	if len(batch) > 0 {
		f.contend(j, batch)
	}
}

// filter answers for the keys that are known not to exist, caching nothing, and returns the others.
func (f *Fetcher[K, V]) filter(j *job[K, V], batch []*attempt[K, V]) (admitted []*attempt[K, V]) {
	if !f.Fleet.Filtered || len(batch) == 0 || j.patient {
		return batch
	}
	for i, rejected := range f.Fleet.Filter.Rejects(f.Tasks.Life, textsOf(batch)) {
		if a := batch[i]; rejected {
			f.install(a, f.passingNotFound(a), copies.Answer[V]{Source: copies.FromFilter})
			if f.Rejected != nil {
				f.Rejected(a.Key)
			}
		} else {
			admitted = append(admitted, a)
		}
	}
	return admitted
}

// contend claims each key until that is granted or another has filled the key. Claims are never held
// while waiting for others, so overlapping batches cannot deadlock.
func (f *Fetcher[K, V]) contend(j *job[K, V], batch []*attempt[K, V]) {
	wakeUps := f.Fleet.WakeUps(textsOf(batch)...)
	defer wakeUps.Stop()
	for giveUp := clock.Now().Add(j.patience); ; {
		permit, err := f.permitBeforeClaim(j)
		if err != nil {
			f.fail(batch, err)
			return
		}
		next := f.triage(j, batch, j.backend.Claim(j, batch))
		switch batch = next.claim; {
		case len(next.load) == 0:
			permit.giveBack()
		case len(batch) == 0:
			f.loadAndFill(j, permit, next.load)
		default:
			f.Tasks.Go(func() { f.loadAndFill(j, permit, next.load) })
		}
		switch {
		case len(batch) == 0:
			return
		case clock.Now() >= giveUp:
			f.fail(batch, errHeldTooLong)
			return
		case next.pause > 0 && !wakeUps.Wait(j.waiting, min(next.pause, giveUp.Sub(clock.Now()))):
			f.fail(batch, tasks.ErrClosed)
			return
		}
		if batch = f.afterFailures(j, wakeUps, batch); len(batch) == 0 {
			return
		}
	}
}

// afterFailures returns the attempts that go on waiting. None sits through more than two failed loads.
func (f *Fetcher[K, V]) afterFailures(j *job[K, V], wakeUps *fleet.WakeUps, batch []*attempt[K, V]) []*attempt[K, V] {
	var waiting, alone []*attempt[K, V]
	for _, a := range batch {
		switch instances := wakeUps.Failures(a.Text); {
		case len(instances) < 2:
			waiting = append(waiting, a)
		case slices.Min(instances) != slices.Max(instances) || j.background:
			a.Land(failure[V](errFailedElsewhere))
		default: // perhaps only that instance cannot reach the database
			a.Withdraw()
			alone = append(alone, a)
		}
	}
	if len(alone) > 0 {
		f.reroute(j, local[K, V]{f}, alone...)
	}
	return waiting
}

// loadAndFill loads keys whose claims were granted. It fills the backend and then, if that agrees, L1.
func (f *Fetcher[K, V]) loadAndFill(j *job[K, V], permit loadPermit, batch []*attempt[K, V]) {
	rules, stop := j.backend.Hold(batch)
	permit, err := f.permitAfterClaim(j, permit)
	results := failures[K, V](err, len(batch))
	if err == nil {
		results = f.load(j, permit, rules, batch)
	}
	stop()
	fates := j.backend.Fill(j, batch, results)
	if errors.Is(err, errQueueing) {
		f.contend(f.queueing(j), batch)
		return
	}
	for i, fate := range fates {
		a, result := batch[i], results[i]
		answer := copies.Answer[V]{Source: copies.FromLoader, Err: result.Err, Overtaken: fate == overtaken || result.outdated}
		switch {
		case result.Err != nil:
			a.Land(answer)
		case fate == stored:
			f.install(a, result.Entry, answer)
		case fate == unconfirmed && !f.Fleet.Strong: // it is not served, but shows the old value to be old
			result.Entry.Item.KeepUntil = clock.Now()
			f.install(a, result.Entry, answer)
		case fate == uncacheable && !j.impatient: // else it may rest on a write that has not committed
			f.install(a, result.Entry, answer) // it has no life, so this removes the old copy and tells the followers
		default:
			answer.Item = &result.Entry.Item
			a.Land(answer)
		}
	}
}

func (f *Fetcher[K, V]) install(a *attempt[K, V], e *copies.Entry[K, V], answer copies.Answer[V]) {
	f.Table.Install(&a.Flight, e)
	answer.Item = &e.Item
	a.Land(answer)
}

// triage lands the attempts that have their answer, sends on those that need another backend, and
// sorts the rest.
func (f *Fetcher[K, V]) triage(j *job[K, V], batch []*attempt[K, V], outcomes []outcome[K, V]) (next steps[K, V]) {
	var due []K
	var elsewhere map[backend[K, V]][]*attempt[K, V]
	next.pause = takeoverTime
	for i, a := range batch {
		o := &outcomes[i]
		if j.looksOnly && (o.verdict == needsFilter || o.verdict == needsClaim) {
			o.verdict, o.entry = answered, f.passingNotFound(a)
			o.answer = copies.Answer[V]{Item: &o.entry.Item, Source: copies.FromLoader}
		}
		switch o.verdict {
		case interrupted:
			next.look = append(next.look, a)
		case needsFilter:
			next.filter = append(next.filter, a)
		case needsClaim, busy:
			next.claim, next.pause = append(next.claim, a), min(next.pause, o.pause)
		case granted:
			next.load = append(next.load, a)
		case queued:
			f.reroute(j, o.backend, a)
		case rerouted:
			if elsewhere == nil {
				elsewhere = map[backend[K, V]][]*attempt[K, V]{}
			}
			elsewhere[o.backend] = append(elsewhere[o.backend], a)
		case answered:
			if o.entry != nil {
				f.Table.Install(&a.Flight, o.entry)
				if !j.background && (clock.Now() >= o.entry.Item.StaleAt || f.Table.DueAhead(o.answer)) {
					due = append(due, a.Key)
				}
			}
		}
	}
	for backend, batch := range elsewhere {
		f.reroute(j, backend, batch...)
	}
	f.refresh(j.caller, due) // before they land, so that a reader with WaitFresh finds it
	for i, a := range batch {
		if outcomes[i].verdict == answered {
			a.Land(outcomes[i].answer)
		}
	}
	return next
}

func (f *Fetcher[K, V]) reroute(j *job[K, V], to backend[K, V], batch ...*attempt[K, V]) {
	f.detach(j)
	moved := j.by(to)
	f.Tasks.Go(func() { f.resolve(moved, steps[K, V]{claim: batch}) })
}

func (f *Fetcher[K, V]) fail(batch []*attempt[K, V], err error) {
	for _, a := range batch {
		a.Land(failure[V](err))
	}
}
