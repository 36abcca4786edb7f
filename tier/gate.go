package tier

import (
	"golang.org/x/sync/semaphore"
)

// gate queues this instance's writers of a key, so that one at a time asks Redis. Without Redis it is
// the lock, and loads queue there too.
type gate struct {
	turn  *semaphore.Weighted // first come, first served
	users int
}

// wholeGate is what a writer takes of a gate. A load takes 1, so loads do not wait for each other.
const wholeGate = 1 << 30

// joinGate returns nil if the key has no gate and create is false.
func (s *shard[K, V]) joinGate(key K, create bool) *gate {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.gates[key]
	if g == nil {
		if !create {
			return nil
		}
		g = &gate{turn: semaphore.NewWeighted(wholeGate)}
		put(&s.gates, key, g)
	}
	g.users++
	return g
}

func (s *shard[K, V]) leaveGate(key K, g *gate) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g.users--; g.users == 0 {
		delete(s.gates, key)
	}
}
