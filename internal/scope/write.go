package scope

import (
	"cmp"
	"context"
	"sync"

	"github.com/tiercache/tiercache/internal/fleet"
)

// write is the part of a Scope that concerns an Update.
type write struct {
	locked map[fleet.Key]bool

	mu      sync.Mutex
	repeats []Invalidation
}

// Invalidation is a Delete, a DeleteTags or a Clear.
type Invalidation func(context.Context) error

// Write begins the Scope of a write that has locked the keys. Its context also ends with stop, until End.
func Write(caller, stop context.Context, locked map[fleet.Key]bool) (*Scope, context.Context) {
	// It lends a permit of its own, since all of MaxLoads may be with loaders that wait for its keys.
	s := &Scope{Rules: Rules{NoWait: true}, write: &write{locked: locked}}
	s.lender = s
	s.begin(Of(caller))
	return s, s.Inside(writeContext{caller, stop, s})
}

// Locks reports whether s is a write that has locked the key, or is inside one.
func (s *Scope) Locks(key fleet.Key) bool {
	for w := range s.writes {
		if w.locked[key] {
			return true
		}
	}
	return false
}

func (s *Scope) writes(yield func(*write) bool) {
	for ; s != nil && s.NoWait; s = s.outer {
		if s.write != nil && !s.over.Load() && !yield(s.write) {
			return
		}
	}
}

// Invalidate makes an invalidation. Inside a write it comes before the commit, so it is also kept for Repeats.
func Invalidate(ctx context.Context, invalidate Invalidation) error {
	for w := range Of(ctx).writes {
		w.mu.Lock()
		w.repeats = append(w.repeats, invalidate)
		w.mu.Unlock()
	}
	return invalidate(ctx)
}

// Repeats are the invalidations that a write has made, in order.
func (s *Scope) Repeats() []Invalidation {
	s.write.mu.Lock()
	defer s.write.mu.Unlock()
	return s.write.repeats
}

// writeContext is the caller's context, which also ends if the write must stop. Unlike a child it needs
// no cancelling to be freed, so work that outlives the write can go on using it. The price is that a
// Done channel taken during the write does not close for a caller's context that ends after it.
type writeContext struct {
	context.Context
	stop  context.Context
	write *Scope
}

func (c writeContext) Done() <-chan struct{} {
	if c.write.over.Load() && c.stop.Err() == nil {
		return c.Context.Done()
	}
	return c.stop.Done()
}

func (c writeContext) Err() error { return cmp.Or(c.Context.Err(), c.stop.Err()) }
