// Package chance is all of the library's randomness, so that a simulation can repeat a run.
package chance

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

// Draw is safe for concurrent use. It draws from the runtime's generator, unless it has been seeded.
var Draw = rand.New(source{}) //nolint:gosec // nothing here is a secret

type source struct{}

type sequence struct {
	mu sync.Mutex
	*rand.PCG
}

var seeded atomic.Pointer[sequence]

func (source) Uint64() uint64 {
	s := seeded.Load()
	if s == nil {
		return rand.Uint64() //nolint:gosec // as above
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Uint64()
}

// Seed makes the process's draws a fixed sequence, until restore is called.
func Seed(seed uint64) (restore func()) {
	seeded.Store(&sequence{PCG: rand.NewPCG(seed, seed)})
	return func() { seeded.Store(nil) }
}
