// Package retry is how the long-running feeds ride out failures.
package retry

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Pause is the time between attempts.
const Pause = 250 * time.Millisecond

// Sleep waits for d, and reports whether ctx is still alive.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}

// CheckRedis refuses a client on which a feed cannot run.
func CheckRedis(client redis.UniversalClient) error {
	switch client.(type) {
	case nil:
		return errors.New("Options.Redis is nil, and no cache of the feed is a *tier.Cache with Redis: give a standalone, Sentinel or Cluster client")
	case *redis.Ring:
		return errors.New("Options.Redis is a Ring, which moves keys when a shard fails: give a standalone, Sentinel or Cluster client")
	}
	return nil
}

// Health logs the start and the end of each run of failures.
type Health struct {
	Logger *slog.Logger
	Redis  redis.UniversalClient

	mu      sync.Mutex
	failing bool
}

// Failed notes a failed attempt, unless it failed because ctx ended.
func (h *Health) Failed(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	if cluster, ok := h.Redis.(*redis.ClusterClient); ok {
		cluster.ReloadState(ctx) // by itself it may take a minute to notice a failover
	}
	if h.set(true) {
		h.Logger.WarnContext(ctx, "tiercache: feed interrupted, retrying", "error", err)
	}
}

// Worked notes progress.
func (h *Health) Worked(ctx context.Context) {
	if h.set(false) {
		h.Logger.InfoContext(ctx, "tiercache: feed resumed")
	}
}

func (h *Health) set(failing bool) (changed bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	changed, h.failing = h.failing != failing, failing
	return changed
}
