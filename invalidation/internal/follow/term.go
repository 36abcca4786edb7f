package follow

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

const (
	// recordLife is how long the position of a follower that nobody runs is kept.
	recordLife = 7 * 24 * time.Hour
	// leasesWithoutRedis is how long a follower goes on when it cannot renew. It must stop, since it
	// may be holding something in the database that its successor needs.
	leasesWithoutRedis = 3
)

//go:embed elect.lua
var electSource string

var electScript = redis.NewScript(electSource)

// Term is one follower's time as the active one. The lease only saves work: two followers at once
// would invalidate twice, which is harmless, while the token guards the position.
type Term[P any] struct {
	*follower[P]
	token          string
	applied, saved atomic.Pointer[P]
}

// Saved returns the position that Redis holds, or the zero one. All before it has been invalidated.
func (t *Term[P]) Saved() P { return *t.saved.Load() }

// DoubtTables clears what a gap in the log may have left old, and tries until that works or ctx ends.
func (t *Term[P]) DoubtTables(ctx context.Context) {
	batch := t.monitor.NewBatch(t.Logger)
	batch.DoubtTables(change.Gap)
	for err := batch.Apply(ctx); err != nil && retry.Sleep(ctx, retry.Pause); err = batch.Apply(ctx) {
		t.following.Failed(ctx, err)
	}
}

// stand tries to take the lease, and returns nil if another has it.
func (f *follower[P]) stand(ctx context.Context) (*Term[P], error) {
	t := &Term[P]{follower: f, token: rand.Text()}
	stored, err := electScript.Run(ctx, f.Redis, []string{f.key}, t.token, f.Lease.Milliseconds(), recordLife.Milliseconds()).Text()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	from := new(P)
	if json.Unmarshal([]byte(stored), from) != nil {
		from = new(P) // as good as gone
	}
	t.applied.Store(from)
	t.saved.Store(from)
	return t, nil
}

// serve follows the database while it renews the lease, and then gives the lease up.
func (t *Term[P]) serve(ctx context.Context) error {
	held, end := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() { t.renew(held, end) })
	err := t.database.Follow(held, t)
	t.monitor.Stopped()
	if held.Err() != nil {
		err = nil
	}
	end()
	renewing.Wait()

	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.Lease)
	defer cancel()
	_ = t.save(leaving, 0) // at worst the lease runs out, and the successor repeats a little
	return err
}

func (t *Term[P]) renew(ctx context.Context, end func()) {
	defer end()
	giveUp := time.AfterFunc(leasesWithoutRedis*t.Lease, end)
	defer giveUp.Stop()
	for retry.Sleep(ctx, t.Beat()) {
		switch err := t.save(ctx, t.Lease); {
		case errors.Is(err, redis.Nil), errors.Is(err, redis.ErrClosed):
			t.Logger.InfoContext(ctx, "tiercache: "+t.Kind+" follower lost its lease")
			return
		case err != nil:
			t.election.Failed(ctx, err)
		default:
			giveUp.Reset(leasesWithoutRedis * t.Lease)
			t.election.Worked(ctx)
		}
	}
}

// save stores the position and sets the lease. redis.Nil means that the term is over.
func (t *Term[P]) save(ctx context.Context, lease time.Duration) error {
	position := t.applied.Load()
	text, err := json.Marshal(position)
	if err == nil {
		err = electScript.Run(ctx, t.Redis, []string{t.key}, t.token, lease.Milliseconds(), recordLife.Milliseconds(), text).Err()
	}
	if err == nil {
		t.saved.Store(position)
	}
	return err
}
