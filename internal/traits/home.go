package traits

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
)

// ErrDeferred is exported and documented by package tier. It is here because the feeds return it too.
var ErrDeferred = errors.New("tier: invalidation applied here, but not yet everywhere")

// Home is a cache's Client, as a feed needs it.
type Home struct {
	Redis  redis.UniversalClient // nil with LocalOnly
	Prefix string
	Link   Link // nil with LocalOnly
	// Update is the Client's, with no keys.
	Update func(ctx context.Context, write func(context.Context) error) error

	mu     sync.Mutex
	closed bool
	guests map[*func(context.Context)]struct{}
}

// Link is a Client's dealings with Redis.
type Link interface {
	// Away returns why a master cannot be reached, or nil.
	Away() error
	// ApplyLogs returns once this instance has applied every invalidation that Redis had before the call.
	ApplyLogs(ctx context.Context) error
}

// BeforeClose has leave called when the Client begins to close, while its caches still work. If that
// is past, it is called at once.
func (h *Home) BeforeClose(leave func(context.Context)) (forget func()) {
	h.mu.Lock()
	closed := h.closed
	if h.guests == nil {
		h.guests = map[*func(context.Context)]struct{}{}
	}
	h.guests[&leave] = struct{}{}
	h.mu.Unlock()
	if closed {
		over, end := context.WithCancel(context.Background())
		end()
		leave(over)
	}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.guests, &leave)
	}
}

// Close calls what BeforeClose was given, and waits for it.
func (h *Home) Close(ctx context.Context) {
	h.mu.Lock()
	h.closed = true
	guests := slices.Collect(maps.Keys(h.guests))
	h.mu.Unlock()
	var leaving sync.WaitGroup
	for _, leave := range guests {
		leaving.Go(func() { (*leave)(ctx) })
	}
	leaving.Wait()
}
