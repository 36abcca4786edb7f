// Package scope tells a call, by its context, that it is made from inside a loader or an Update's
// write, and what follows from that.
package scope

import (
	"context"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/derive"
)

// Scope is one loader call or one write. Its methods accept nil, which is outside of both.
type Scope struct {
	Rules
	outer  *Scope      // the one whose read or Update began it
	over   atomic.Bool // its context may be kept for longer
	lender *Scope      // whose permit the loads below it may borrow; nil if there is none

	load load
	turn chan struct{} // inside a write: full while a load below it runs

	loan    atomic.Pointer[chan struct{}] // full while a load has borrowed the permit
	awaited []*wait                       // under waits.mu
}

// Rules say how reads behave inside a Scope. AskRedis and NoWait hold for the loads below it too.
type Rules struct {
	// AskRedis is for reads that build a value that goes to Redis, so they trust no copy that Redis has not confirmed.
	AskRedis bool
	// NoWait is for reads that are keeping a writer waiting, so they wait for nobody's lease or lock.
	NoWait bool
	// Derivation, if set, records the reads.
	Derivation *derive.Derivation
	// Write, if set, is the running write whose own changes the reads must see.
	Write *Write
}

type contextKey struct{}

// Of returns the innermost Scope of ctx that is not over.
func Of(ctx context.Context) *Scope {
	s, _ := ctx.Value(contextKey{}).(*Scope)
	for s != nil && s.over.Load() {
		s = s.outer
	}
	return s
}

// Inside returns a context for the calls that s makes.
func (s *Scope) Inside(ctx context.Context) context.Context {
	return context.WithValue(ctx, contextKey{}, s)
}

// watchful counts the process's scopes that must see even L1 hits. While there are none, a hit need
// not look at its context.
var watchful struct {
	_     [64]byte
	count atomic.Int64
	_     [64]byte
}

// AllowsPlainHit reports whether an L1 hit needs nothing more in this context.
func AllowsPlainHit(ctx context.Context) bool { return watchful.count.Load() == 0 || !seesHits(ctx) }

// seesHits stays a call, so that AllowsPlainHit is small enough to be inlined.
//
//go:noinline
func seesHits(ctx context.Context) bool {
	s := Of(ctx)
	return s != nil && s.watchful()
}

func (r Rules) watchful() bool { return r.AskRedis || r.Derivation != nil || r.Write != nil }

func (s *Scope) begin(outer *Scope) {
	if s.outer = outer; outer != nil {
		s.AskRedis, s.NoWait = s.AskRedis || outer.AskRedis, s.NoWait || outer.NoWait
		s.load.depth += outer.load.depth
	}
	if s.watchful() {
		watchful.count.Add(1)
	}
}

// End is called once, when the loader or the write has returned or been given up on.
func (s *Scope) End() {
	if s.over.Store(true); s.watchful() {
		watchful.count.Add(-1)
	}
	if s.load.listed.Load() {
		waits.unlist(s)
	}
}
