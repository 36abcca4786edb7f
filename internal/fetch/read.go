package fetch

import (
	"context"
	"errors"
	"slices"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/scope"
)

// The caller's side of a read: L1, or else a flight to wait for.

// Read is one key that a caller wants, and its answer.
type Read struct {
	Key    copies.Key
	Answer copies.Answer

	flight *copies.Flight // nil once it has its answer
	joined bool           // another caller leads the flight
	late   bool           // the flight's load had begun before the caller
}

// Hit answers with a key's copy, which may be nil, if the read needs nothing else. It spares most
// reads the making of a Key.
func (f *Fetcher) Hit(ctx context.Context, it *copies.Item) (a copies.Answer, hit bool) {
	if it == nil || scope.Of(ctx) != nil {
		return a, false
	}
	now := clock.Now()
	if !f.Table.Servable(it, now) || f.Table.DueAhead(it, now) || (f.WaitFresh > 0 && it.Stale(now)) {
		return a, false
	}
	return f.Table.Hit(it, now), true
}

// Read answers reads of distinct keys, by the time that ctx ends.
func (f *Fetcher) Read(ctx context.Context, reads []Read) {
	f.read(caller{ctx: ctx, in: scope.Of(ctx), takesEarlyAnswer: true}, reads)
}

// ReadOne is Read for one key.
func (f *Fetcher) ReadOne(ctx context.Context, key copies.Key) copies.Answer {
	c := caller{ctx: ctx, in: scope.Of(ctx), takesEarlyAnswer: true}
	if c.in == nil {
		if err := f.backend.Admit(key); err != nil {
			return failure(err)
		}
	}
	return f.readOne(c, key)
}

// ReadToKeep is ReadOne for an answer that outlasts the call, and so is never a write's own.
func (f *Fetcher) ReadToKeep(ctx context.Context, key copies.Key) copies.Answer {
	c := caller{ctx: ctx, in: scope.Of(ctx)}
	if !f.loadsForWrite(c) {
		return f.readOne(c, key)
	}
	committed, _ := scope.Check(nil, scope.Rules{NoWait: true}, f.Fleet, nil) // only a parent can make a cycle
	defer committed.End()
	return f.readOne(caller{ctx: withoutValues{ctx}, in: committed}, key)
}

// withoutValues hides a transaction.
type withoutValues struct{ context.Context }

func (withoutValues) Value(any) any { return nil }

func (f *Fetcher) readOne(c caller, key copies.Key) copies.Answer {
	reads := []Read{{Key: key}}
	f.read(c, reads)
	return reads[0].Answer
}

func (f *Fetcher) read(c caller, reads []Read) {
	for i := range reads {
		f.awaitFill(c.ctx, reads[i].Key)
	}
	switch {
	case c.in == nil:
		f.serve(c, reads)
		f.fetchRest(c, reads)
	case f.loadsForWrite(c):
		f.readInWrite(c, reads)
	default:
		f.readInside(c, reads)
	}
}

// loadsForWrite reports whether the caller is inside a write, and has a loader.
func (f *Fetcher) loadsForWrite(c caller) bool {
	return c.in != nil && c.in.Write != nil && (c.own != nil || !f.Fleet.NoLoader)
}

// serve answers the reads that L1 can.
func (f *Fetcher) serve(c caller, reads []Read) {
	var due []copies.Key
	for i := range reads {
		r := &reads[i]
		it := f.Table.Copy(r.Key)
		if it == nil {
			continue
		}
		if now := clock.Now(); f.Table.Servable(it, now) {
			r.Answer = f.Table.Hit(it, now)
			if f.Table.DueAhead(it, now) && it.ClaimRenewal() {
				due = append(due, r.Key)
			}
		}
	}
	f.refresh(c, due)
}

// fetchRest answers the others.
func (f *Fetcher) fetchRest(c caller, reads []Read) {
	for rest := reads; len(rest) > 0; {
		rest = rest[f.fetch(c, rest):]
	}
	if f.WaitFresh == 0 || c.rules.AskRedis || c.rules.NoWait {
		return
	}
	deadline := clock.Now().Add(f.WaitFresh)
	for i := range reads {
		if reads[i].Answer.Stale {
			f.awaitRefresh(c, reads[i:i+1], deadline)
		}
	}
}

// fetch answers the first fleet.Batch reads that were no hits, and returns how many reads it has passed.
func (f *Fetcher) fetch(c caller, reads []Read) (passed int) {
	since := f.Table.Judge.Seq()
	passed = f.joinOrLead(c, reads)
	if c.in != nil {
		f.leaveQueuedFlights(c, reads[:passed])
	}
	for i := range passed {
		for r := &reads[i]; r.flight != nil; {
			if !f.takeAnswer(c, r, since) {
				f.joinOrLead(c.again(), reads[i:i+1])
				r.late = false // any flight that there is now began after the caller
			}
		}
	}
	return passed
}

// takeAnswer waits for a read's flight, and reports whether its answer will do for a caller that began at since.
func (f *Fetcher) takeAnswer(c caller, r *Read, since validity.Seq) bool {
	flight := r.flight
	if r.flight = nil; r.joined {
		r.Answer = flight.Wait(c.ctx)
	} else {
		r.Answer = flight.WaitAsLeader(c.ctx)
	}
	return !errors.Is(r.Answer.Err, errCallerLeft) && (!r.joined || !f.Table.Outdated(flight, r.Answer, since, r.late))
}

// joinOrLead gives each such read a flight, or else a refusal.
func (f *Fetcher) joinOrLead(c caller, reads []Read) (passed int) {
	if !slices.ContainsFunc(reads, func(r Read) bool { return !r.Answer.Hit }) {
		return len(reads)
	}
	refusal, req := f.enter(c.ctx), f.newRequest(c, reading)
	if refusal.Err == nil {
		defer f.Tasks.Leave()
	}
	var led []*miss
	for ; passed < len(reads) && len(led) < fleet.Batch; passed++ {
		r := &reads[passed]
		if r.Answer.Hit {
			continue
		}
		r.Answer = refusal
		if refusal.Err != nil {
			continue
		}
		m := newMiss(req, r.Key)
		r.flight = f.Table.Join(&m.Flight)
		r.late, r.joined = r.flight.Loading.Load(), r.flight != &m.Flight
		if !r.joined {
			led = append(led, m)
		}
	}
	if len(led) > 0 {
		f.lead(req, led)
	}
	return passed
}

// awaitRefresh trades one read's stale answer for the refresh's, if that comes before the deadline.
func (f *Fetcher) awaitRefresh(c caller, one []Read, deadline clock.Time) {
	r := &one[0]
	a, outdated := r.Answer, false
	if refresh := f.Table.Joinable(r.Key.Text, copies.Refresh); refresh != nil {
		waiting, cancel := context.WithTimeout(c.ctx, deadline.Sub(clock.Now()))
		defer cancel()
		a = refresh.Wait(waiting)
		outdated = f.Table.Outdated(refresh, a, f.Table.Judge.Seq(), true)
	} else if it := f.Table.Copy(r.Key); f.Table.Servable(it, clock.Now()) { // it may have just ended
		a = it.Answer(copies.FromL1, clock.Now())
	}
	switch fresh := a.Err == nil && !a.Stale; {
	case fresh && !outdated:
		a.Hit = r.Answer.Hit
		r.Answer = a
	case fresh, clock.Now() >= r.Answer.Item.ExpiresAt:
		r.Answer.Hit = false
		f.fetch(c, one)
	}
}
