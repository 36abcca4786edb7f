package sim

import (
	"math/rand/v2"
	"sync"
	"time"
)

// dice are one stream of a seed's choices. Each chooser has its own, so that its choices do not depend
// on how it is scheduled among the others.
type dice struct{ *rand.Rand }

func newDice(seed uint64, stream int) dice {
	return dice{rand.New(&lockedSource{source: rand.NewPCG(seed, uint64(stream))})}
}

func (f *fleet) dice(stream int) dice { return newDice(f.plan.seed, stream+1) }

// split gives another goroutine dice of its own.
func (d dice) split() dice { return newDice(d.Uint64(), 0) }

func (d dice) chance(p float64) bool { return d.Float64() < p }

func (d dice) upTo(most time.Duration) time.Duration { return time.Duration(d.Int64N(int64(most))) }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func someOf[T any](d dice, share float64, all []T) (some []T) {
	for len(some) == 0 {
		for _, one := range all {
			if d.chance(share) {
				some = append(some, one)
			}
		}
	}
	return some
}

// lockedSource lets an instance's loads, which run at once, share dice.
type lockedSource struct {
	mu     sync.Mutex
	source rand.Source
}

func (s *lockedSource) Uint64() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.source.Uint64()
}
