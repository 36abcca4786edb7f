package fetch

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/derive"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/l2"
)

// backend is what stands between L1 and the loader: Redis, or nothing.
//
// Backends name their Fetcher rather than embed it: promoted methods are compiled again for each of a
// program's value types, which is slow.
type backend[K comparable, V any] interface {
	// Look gives an outcome for each attempt from what is already stored. It returns when ctx ends.
	Look(ctx context.Context, j *job[K, V], batch []*attempt[K, V]) []outcome[K, V]
	// Claim asks for the right to load each key.
	Claim(j *job[K, V], batch []*attempt[K, V]) []outcome[K, V]
	// Hold keeps granted claims alive until stop is called, and says what they mean for the loader's own reads.
	Hold(batch []*attempt[K, V]) (rules scope.Rules, stop func())
	// Fill ends granted claims with what was loaded, and says what L1 may do with each result, and for how long.
	Fill(j *job[K, V], batch []*attempt[K, V], results []Loaded[K, V]) []fate
}

// attempt is a flight as the one goroutine that advances it sees it.
type attempt[K comparable, V any] struct {
	copies.Flight[K, V]

	locked      bool               // a writer has the key, and its caller cannot wait for that
	reason      Reason             // for its load
	began       clock.Time         // when its claim was asked for
	lagDeadline clock.Time         // a load that began before this expires then
	releaseGate func()             // if it has a place among this instance's writers
	derivation  *derive.Derivation // if its value is derived

	seen        l2.Entry // what Redis last had
	queuedOn    l2.Token // the lock that it last waited for
	lease       l2.Lease
	intact      bool // seen was still there when the lease was granted
	readersTurn bool // a writer waits for its lease
	stamp       l2.Stamp
}

// verdict is what a step made of an attempt.
type verdict uint8

const (
	needsClaim  verdict = iota // there is nothing of use: claim it
	needsFilter                // there is nothing at all: the filter may know that there is no such row
	answered                   // outcome.answer will do, and outcome.entry, if any, is for L1
	granted                    // load it
	busy                       // another has the claim: ask again within outcome.pause
	rerouted                   // go on by outcome.backend
	queued                     // likewise, but by itself, since it has to wait
	interrupted                // the caller left during the step
	handedOn                   // another goroutine sees it through
)

// outcome is a verdict and what goes with it.
type outcome[K comparable, V any] struct {
	verdict verdict
	answer  copies.Answer[V]
	entry   *copies.Entry[K, V]
	pause   time.Duration
	backend backend[K, V]
}

func foundEntry[K comparable, V any](e *copies.Entry[K, V], source copies.Source, now clock.Time) outcome[K, V] {
	return outcome[K, V]{verdict: answered, entry: e, answer: e.Item.Answer(source, now)}
}

// needs is the outcome of an attempt that has found nothing of use.
func (a *attempt[K, V]) needs(why Reason) outcome[K, V] {
	a.reason = why
	return outcome[K, V]{verdict: needsClaim}
}

func failed[K comparable, V any](err error) outcome[K, V] {
	return outcome[K, V]{verdict: answered, answer: failure[V](err)}
}

// each gives every attempt the outcome of a step.
func each[K comparable, V any](batch []*attempt[K, V], step func(*attempt[K, V]) outcome[K, V]) []outcome[K, V] {
	outcomes := make([]outcome[K, V], len(batch))
	for i, a := range batch {
		outcomes[i] = step(a)
	}
	return outcomes
}

func textsOf[K comparable, V any](batch []*attempt[K, V]) []string {
	texts := make([]string, len(batch))
	for i, a := range batch {
		texts[i] = a.Text
	}
	return texts
}

// fate is what becomes of a loaded result, besides being returned.
type fate uint8

const (
	unstored    fate = iota // nothing: the load failed
	unconfirmed             // the backend did not answer, and may still have the old value
	stored                  // L1 keeps it too
	uncacheable             // it has no life left, and the old value goes
	overtaken               // the key was invalidated during the load
)
