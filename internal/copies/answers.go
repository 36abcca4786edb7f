package copies

import (
	"context"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/tasks"
)

// How a flight's callers get their answer.

// milestone is a moment in a flight. Most are past before anybody asks, and so need no channel.
type milestone struct {
	past    atomic.Bool
	reached chan struct{} // under the shard's lock
}

func (m *milestone) reach() {
	if !m.past.Swap(true) && m.reached != nil {
		close(m.reached)
	}
}

func (f *Flight) await(ctx context.Context, m *milestone) error {
	if m.past.Load() {
		return nil
	}
	f.shard.mu.Lock()
	if m.reached == nil && !m.past.Load() {
		m.reached = make(chan struct{})
	}
	reached := m.reached
	if f.shard.mu.Unlock(); reached == nil {
		return nil
	}
	return tasks.Await(ctx, reached)
}

// Finish ends the flight.
func (f *Flight) Finish(a Answer) {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	f.shard.unregister(f.Text, f.is)
	f.answer = a
	f.leaderAnswered.reach()
	f.ended.reach()
}

// EndsBefore reports whether the flight ends before ctx does.
func (f *Flight) EndsBefore(ctx context.Context) bool { return f.await(ctx, &f.ended) == nil }

// Wait returns the flight's answer, or ctx's error.
func (f *Flight) Wait(ctx context.Context) Answer {
	if err := f.await(ctx, &f.ended); err != nil {
		return Answer{Err: err}
	}
	return f.answer
}

// Offer makes a loaded item the answer of the caller that began the flight. The item is still being readied
// for L1, so only its value, NotFound, LoadedAt and ExpiresAt may be read.
func (f *Flight) Offer(it *Item) {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	f.offer, f.offerTags = it, it.Tags()
}

// AnswerLeader lets that caller leave with the offer, while the flight goes on.
func (f *Flight) AnswerLeader() {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	f.leaderAnswered.reach()
}

// WaitAsLeader is Wait for the caller that began the flight, who takes an offer rather than fail.
func (f *Flight) WaitAsLeader(ctx context.Context) Answer {
	err := f.await(ctx, &f.leaderAnswered)
	if err != nil { // an offer may be made at this moment
		f.shard.mu.Lock()
		defer f.shard.mu.Unlock()
	}
	switch {
	case f.offer != nil:
		return Answer{Item: f.offer, Source: FromLoader}
	case err != nil:
		return Answer{Err: err}
	}
	return f.answer
}

// Filling returns the key's flight that has made an offer and not ended, or nil. It also returns that
// offer, if nothing known here has put it in doubt.
func (t *Table) Filling(text string) (f *Flight, offer *Item) {
	s := t.lock(text)
	defer s.mu.Unlock()
	for f = s.flights[text]; f != nil && f.offer == nil; {
		f = f.older
	}
	if f == nil {
		return nil, nil
	}
	if v, _ := t.Judge.Validity(f.seq, f.offerTags); v != validity.Valid || clock.Now() >= f.offer.ExpiresAt {
		return f, nil
	}
	return f, f.offer
}
