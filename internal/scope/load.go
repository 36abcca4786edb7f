package scope

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet"
)

// maxDepth is how many loaders may be inside one another.
const maxDepth = 100

// load is the part of a Scope that concerns a loader call.
type load struct {
	cache     *fleet.Cache
	texts     []string
	depth     int
	end       atomic.Int64                 // a clock.Time; 0: none
	confirmed atomic.Pointer[fleet.Remote] // whose ledger has caught up since the load began
	listed    atomic.Bool                  // in waits
}

// Load begins the Scope of a loader call that has a permit. It refuses one that would never end.
func Load(outer *Scope, rules Rules, cache *fleet.Cache, texts []string) (*Scope, error) {
	s, err := Check(outer, rules, cache, texts)
	if err == nil {
		s.lender = s
	}
	return s, err
}

// Check is Load for reads that are made on a key's behalf with no permit.
func Check(outer *Scope, rules Rules, cache *fleet.Cache, texts []string) (*Scope, error) {
	s := &Scope{Rules: rules, load: load{cache: cache, texts: texts, depth: 1}}
	for above := outer; above != nil; above = above.outer {
		if above.load.sameKeys(&s.load) {
			return nil, fmt.Errorf("tier: loaders read each other in a cycle: %s", path(above, outer, s))
		}
	}
	if outer != nil {
		if s.lender = outer.lender; outer.load.depth == maxDepth {
			return nil, fmt.Errorf("tier: the load of %s is inside %d other loaders, which is the limit", &s.load, maxDepth)
		}
	}
	s.begin(outer)
	return s, nil
}

func (l *load) sameKeys(other *load) bool {
	return l.cache == other.cache && len(l.texts) == len(other.texts) &&
		slices.Equal(slices.Sorted(slices.Values(l.texts)), slices.Sorted(slices.Values(other.texts)))
}

func (l *load) String() string {
	const shown = 5
	if len(l.texts) > shown {
		return fmt.Sprintf("%s %q and %d more", l.cache.Name, l.texts[:shown], len(l.texts)-shown)
	}
	return fmt.Sprintf("%s %q", l.cache.Name, strings.Join(l.texts, ", "))
}

// path names the loads from first down to last, and then next.
func path(first, last, next *Scope) string {
	names := []string{next.load.String()}
	for s := last; s != first.outer; s = s.outer {
		if s.load.cache != nil {
			names = append(names, s.load.String())
		}
	}
	slices.Reverse(names)
	return strings.Join(names, " -> ")
}

// InLoad reports whether s is a load, or inside one.
func (s *Scope) InLoad() bool { return s != nil && s.load.depth > 0 }

// EndBy notes that the load has read something with a hard end, which its value must not outlive.
func (s *Scope) EndBy(end clock.Time) {
	for old := s.load.end.Load(); (old == 0 || int64(end) < old) && !s.load.end.CompareAndSwap(old, int64(end)); {
		old = s.load.end.Load()
	}
}

// HardEnd is the earliest time given to EndBy.
func (s *Scope) HardEnd() clock.Time { return cmp.Or(clock.Time(s.load.end.Load()), clock.Never) }

// CatchUp makes sure, once for each load, that this instance knows of every Clear and tag deletion
// that came before it.
func (s *Scope) CatchUp(ctx context.Context, remote *fleet.Remote) error {
	if s.load.confirmed.Load() == remote {
		return nil
	}
	err := remote.CatchUp(ctx)
	if err == nil {
		s.load.confirmed.Store(remote)
	}
	return err
}
