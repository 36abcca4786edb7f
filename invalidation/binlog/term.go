package binlog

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

	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

// recordLife is how long the position of a follower that nobody runs is kept.
const recordLife = 7 * 24 * time.Hour

//go:embed elect.lua
var electSource string

var electScript = redis.NewScript(electSource)

// position is a place between two transactions, up to which everything has been invalidated.
type position struct {
	File   string `json:"file"`
	Offset uint32 `json:"offset"`
	// Origin tells the file from one of the same name on another server, or after RESET MASTER.
	Origin origin `json:"origin"`
}

type origin struct {
	Server  uint32 `json:"server"`
	Created uint32 `json:"created"`
}

// term is one follower's time as the active one. The lease only saves work: two followers at once
// would invalidate twice, which is harmless, while the token guards the position.
type term struct {
	*follower
	token   string
	won     bool
	applied atomic.Pointer[position]
}

// stand tries to take the lease.
func (f *follower) stand(ctx context.Context) (*term, error) {
	t := &term{follower: f, token: rand.Text()}
	stored, err := electScript.Run(ctx, f.Redis, []string{f.key}, t.token, f.Lease.Milliseconds(), recordLife.Milliseconds()).Text()
	if errors.Is(err, redis.Nil) {
		return t, nil
	}
	var from position
	if json.Unmarshal([]byte(stored), &from) != nil {
		from = position{} // as good as gone
	}
	t.won = err == nil
	t.applied.Store(&from)
	return t, err
}

// serve runs work while it renews the lease, and then gives the lease up.
func (t *term) serve(ctx context.Context, work func(context.Context) error) error {
	held, end := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		defer end()
		for retry.Sleep(held, t.Lease/6) {
			switch err := t.save(held, t.Lease); {
			case errors.Is(err, redis.Nil), errors.Is(err, redis.ErrClosed):
				t.Logger.InfoContext(ctx, "tiercache: binlog follower lost its lease")
				return
			case err != nil:
				t.election.Failed(held, err)
			default:
				t.election.Worked(held)
			}
		}
	})
	err := work(held)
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

// save stores the position and sets the lease. redis.Nil means that the term is over.
func (t *term) save(ctx context.Context, lease time.Duration) error {
	applied, err := json.Marshal(t.applied.Load())
	if err != nil {
		return err
	}
	return electScript.Run(ctx, t.Redis, []string{t.key}, t.token, lease.Milliseconds(), recordLife.Milliseconds(), applied).Err()
}
