// Package feedtest holds what the specs of the feeds share.
package feedtest

import (
	"context"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/internal/traits"
)

// Recorder is a cache that notes what it is asked to invalidate.
type Recorder[K comparable] struct {
	traits.Carrier
	name string

	mu                      sync.Mutex
	keys                    []K
	deletes, clears, failed int
	err                     error
}

// NewRecorder returns a cache that works.
func NewRecorder[K comparable](name string) *Recorder[K] { return &Recorder[K]{name: name} }

// NewNoLoader returns one that a feed takes for a NoLoader cache.
func NewNoLoader[K comparable](name string) *Recorder[K] {
	return &Recorder[K]{name: name, Carrier: traits.Carry(traits.Traits{NoLoader: true, Log: Logger()})}
}

// Name returns the cache's name.
func (r *Recorder[K]) Name() string { return r.name }

// Delete notes the keys, or fails.
func (r *Recorder[K]) Delete(_ context.Context, keys ...K) error {
	return r.note(func() { r.keys, r.deletes = append(r.keys, keys...), r.deletes+1 })
}

// Clear notes the call, or fails.
func (r *Recorder[K]) Clear(context.Context) error { return r.note(func() { r.clears++ }) }

func (r *Recorder[K]) note(call func()) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		r.failed++
	} else {
		call()
	}
	return r.err
}

func locked[T any](mu *sync.Mutex, read func() T) T {
	mu.Lock()
	defer mu.Unlock()
	return read()
}

// Fail makes calls return err; nil mends them.
func (r *Recorder[K]) Fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = err
}

// Reset forgets the calls so far.
func (r *Recorder[K]) Reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keys, r.deletes, r.clears, r.failed = nil, 0, 0, 0
}

// Keys returns the keys deleted.
func (r *Recorder[K]) Keys() []K { return locked(&r.mu, func() []K { return slices.Clone(r.keys) }) }

// Deletes counts the calls of Delete that worked.
func (r *Recorder[K]) Deletes() int { return locked(&r.mu, func() int { return r.deletes }) }

// Clears counts the calls of Clear that worked.
func (r *Recorder[K]) Clears() int { return locked(&r.mu, func() int { return r.clears }) }

// Failures counts the calls that failed.
func (r *Recorder[K]) Failures() int { return locked(&r.mu, func() int { return r.failed }) }
