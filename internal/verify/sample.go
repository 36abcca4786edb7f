package verify

import (
	"cmp"
	"sync"

	"github.com/tiercache/tiercache/internal/chance"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/derive"
	"github.com/tiercache/tiercache/internal/keeper"
)

const (
	// One draw in sideDraws goes to each kind of key that is served without a hit in L1: a pinned one,
	// one that the filter has turned away, and the source of a derived value.
	sideDraws   = 12
	maxRejected = 256
	maxTries    = 16
)

// sampler draws from the keys that are being served.
type sampler struct {
	store  copies.Store
	keeper *keeper.Keeper
	source func() *derive.Source
	draws  int

	mu         sync.Mutex
	turnedAway []copies.Key
}

// draw returns a key that suits, and what is served for it; or nil.
func (s *sampler) draw(suits func(copies.Key, *copies.Item) bool) (copies.Key, *copies.Item) {
	for range maxTries {
		if it := s.next(); it != nil {
			if key := s.store.KeyOf(it); suits(key, it) {
				return key, it
			}
		}
	}
	return copies.Key{}, nil
}

func (s *sampler) next() *copies.Item {
	s.draws++
	switch s.draws % sideDraws {
	case 0:
		return s.keeper.AnyPin()
	case 1:
		return s.drawRejected()
	case 2:
		return s.source().Draw()
	}
	return s.store.Draw()
}

// heldOutsideL1 returns what a pin or a derived value has for a key, or nil.
func (s *sampler) heldOutsideL1(key copies.Key) *copies.Item {
	return cmp.Or(s.keeper.Held(key.Text), s.source().Held(key.Text))
}

func (s *sampler) drawRejected() *copies.Item {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.turnedAway) == 0 {
		return nil
	}
	it := s.store.NewItem(s.turnedAway[0])
	it.NotFound, it.Passing, it.StaleAt, it.ExpiresAt = true, true, clock.Never, clock.Never
	s.turnedAway = s.turnedAway[1:]
	return it
}

// rejected keeps a sample of the keys that the filter turns away.
func (s *sampler) rejected(key copies.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.turnedAway) < maxRejected {
		s.turnedAway = append(s.turnedAway, key)
	} else {
		s.turnedAway[chance.Draw.IntN(maxRejected)] = key
	}
}
