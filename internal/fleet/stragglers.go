package fleet

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/tasks"
)

// stragglers are the Puts whose callers have left, and that may still be stored. This instance's later
// writes of their keys wait for them.
type stragglers struct {
	count atomic.Int32

	mu    sync.Mutex
	byKey map[keyName]*straggler
}

type keyName struct{ cache, text string }

// straggler is all those of one key.
type straggler struct {
	puts int
	over chan struct{}
}

func (all *stragglers) add(cache, text string) (forget func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byKey == nil {
		all.byKey = map[keyName]*straggler{}
	}
	key := keyName{cache, text}
	s := all.byKey[key]
	if s == nil {
		s = &straggler{over: make(chan struct{})}
		all.byKey[key] = s
	}
	s.puts++
	all.count.Add(1)
	return func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		all.count.Add(-1)
		if s.puts--; s.puts == 0 {
			delete(all.byKey, key)
			close(s.over)
		}
	}
}

func (all *stragglers) of(cache, text string) *straggler {
	if all.count.Load() == 0 {
		return nil
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byKey[keyName{cache, text}]
}

func (all *stragglers) await(ctx context.Context, cache, text string) error {
	if s := all.of(cache, text); s != nil {
		return tasks.Await(ctx, s.over)
	}
	return nil
}
