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
	answers        *tray // for other instances
	began          *P
	applied, saved atomic.Pointer[P]
}

// Saved returns the position that Redis holds, or the zero one. All before it has been invalidated.
func (t *Term[P]) Saved() P {
	if t.Alone { // nobody else will resume from it
		return *t.applied.Load()
	}
	return *t.saved.Load()
}

// DoubtTables clears what a gap in the log may have left old, and tries until that works or ctx ends.
func (t *Term[P]) DoubtTables(ctx context.Context) {
	batch := t.monitor.NewBatch(t.Logger)
	batch.DoubtTables(change.Gap)
	for err := batch.Apply(ctx); err != nil && !change.IsClosed(err) && retry.Sleep(ctx, retry.Pause); err = batch.Apply(ctx) {
		t.following.Failed(ctx, err)
	}
}

// stand tries to take the lease, and returns nil if another has it.
func (f *follower[P]) stand(ctx context.Context) (*Term[P], error) {
	t := &Term[P]{follower: f, token: rand.Text(), answers: newTray()}
	stored, err := f.elect(ctx, f.Key(), t.token, f.Lease)
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	t.began = new(decode[P](stored))
	t.applied.Store(t.began)
	t.saved.Store(t.began)
	return t, nil
}

// elect runs elect.lua.
func (f *follower[P]) elect(ctx context.Context, key, token string, lease time.Duration, position ...any) (stored string, err error) {
	args := append([]any{token, lease.Milliseconds(), recordLife.Milliseconds()}, position...)
	return electScript.Run(ctx, f.Redis, []string{key}, args...).Text()
}

// decode returns the zero position for a text that is none.
func decode[P any](text string) (position P) {
	if json.Unmarshal([]byte(text), &position) != nil {
		return *new(P)
	}
	return position
}

// serve follows the database while it renews the lease, and then gives the lease up.
func (t *Term[P]) serve(ctx context.Context) error {
	held, end := context.WithCancel(ctx)
	var chores sync.WaitGroup
	chores.Go(func() { t.renew(held, end) })
	chores.Go(func() { t.hearRequests(held) })
	chores.Go(func() { t.sendAnswers(held) })
	chores.Go(func() { t.keepRecords(held) })
	err := t.follow(held)
	if held.Err() != nil {
		err = nil
	}
	end()
	chores.Wait()

	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.Lease)
	defer cancel()
	_ = t.save(leaving, 0) // at worst the lease runs out, and the successor repeats a little
	return err
}

func (t *Term[P]) follow(ctx context.Context) error {
	t.active.Store(true)
	defer t.active.Store(false)
	defer t.monitor.Stopped()
	return t.database.Follow(ctx, t)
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
		_, err = t.elect(ctx, t.Key(), t.token, lease, text)
	}
	if err == nil {
		t.saved.Store(position)
	}
	return err
}
