package fetch

import (
	"context"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/scope"
)

// backend is what stands between L1 and the loader: Redis, or nothing.
type backend interface {
	// Admit refuses a read that Look would refuse, which spares an overloaded instance its flight.
	Admit(key copies.Key) error
	// Look gives each miss an outcome from what is already stored. It returns when ctx ends.
	Look(ctx context.Context, req *request, batch []*miss)
	// Acquire asks for each key's lease, the right to load it, and gives each miss an outcome.
	Acquire(req *request, batch []*miss)
	// Hold keeps leases alive until stop is called, and says what they mean for the loader's own reads.
	Hold(batch []*miss) (rules scope.Rules, stop func())
	// Fill ends leases with what was loaded. It gives each result its status, and its time in L1.
	Fill(req *request, batch []*miss, results []loaded)
	// Outlasted reports whether a refresh has waited past the outage or the bypass that sent it this way.
	Outlasted(r *refresh) bool
}

// outcome is what a step made of a miss.
type outcome struct {
	state   state
	answer  copies.Answer
	install bool // the answer's item is for L1
	pause   time.Duration
	backend backend
}

type state uint8

const (
	needsLease  state = iota // there is nothing of use
	needsFilter              // there is nothing at all: the filter may know that there is no such row
	needsReread              // ask Redis once more
	answered                 // outcome.answer will do
	granted                  // load it
	busy                     // another has the lease: ask again within outcome.pause
	rerouted                 // go on by outcome.backend
	queued                   // likewise, but by itself, since it has to wait
	interrupted              // the caller left during the step
	handedOn                 // look again by itself, since that may have to wait
)

// found answers with an item that is new to L1.
func found(it *copies.Item, source copies.Source, now clock.Time) outcome {
	return outcome{state: answered, answer: it.Answer(source, now), install: true}
}

// needs is the outcome of a miss that has found nothing of use.
func (m *miss) needs(why Reason) outcome {
	m.reason = why
	return outcome{state: needsLease}
}

func failed(err error) outcome { return outcome{state: answered, answer: failure(err)} }

// each gives every miss the outcome of a step.
func each(batch []*miss, step func(*miss) outcome) {
	for _, m := range batch {
		m.outcome = step(m)
	}
}

// inState returns the misses whose outcome has one of the states. That is often all of them, which needs no copy.
func inState(batch []*miss, states ...state) (some []*miss) {
	for i, m := range batch {
		switch {
		case !slices.Contains(states, m.outcome.state):
		case len(some) == i:
			some = batch[: i+1 : i+1]
		default:
			some = append(some, m)
		}
	}
	return some
}
