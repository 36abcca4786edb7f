// Package follow is what the followers of a database's log share: the election, the position in
// Redis and its passing from one set of rules to the next, the wait until readers can see a commit, and Sync.
package follow

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

// Database is a source of changes, in which P is a position. P is stored as JSON.
type Database[P any] interface {
	// Check returns a refusal if following could not work. from is where it would begin, or the zero position.
	Check(ctx context.Context, from P) error
	// Follow reads the log until something fails.
	Follow(ctx context.Context, term *Term[P]) error
	// Retire frees what the database keeps for former rules, which nobody follows. It runs beside Follow.
	Retire(ctx context.Context, former Former[P]) error
}

type follower[P any] struct {
	Config
	database Database[P]
	monitor  *change.Monitor

	active   atomic.Bool // it has a term
	requests *tray       // of Sync, for the next mark
	asker    *asker

	unrecordedDenied atomic.Bool // the ACL keeps it from Config.UnrecordedKey, which may be under another prefix

	election, following retry.Health
}

func newFollower[P any](cfg Config, database Database[P]) *follower[P] {
	f := &follower[P]{
		Config: cfg, database: database, monitor: cfg.Rules.Monitor(cfg.Kind, cfg.Origin), requests: newTray(),
		election:  retry.Health{Logger: cfg.Logger.With("task", "election"), Redis: cfg.Redis},
		following: retry.Health{Logger: cfg.Logger.With("task", "following")},
	}
	f.asker = newAsker(&f.Config, f.requests, &f.active)
	return f
}

// Run stands for election and follows the database, by turns, until ctx ends or a cache is closed. cfg must be
// complete.
func Run[P any](ctx context.Context, cfg Config, database Database[P]) error {
	f := newFollower(cfg, database)
	ctx, done := f.Rules.WhileOpen(ctx)
	defer done()

	asking, stopAsking := context.WithCancel(context.WithoutCancel(ctx))
	ended := f.monitor.Serve(f.asker)
	go f.asker.run(asking)
	err := f.run(ctx)
	if cause := context.Cause(ctx); change.IsClosed(cause) {
		ended(cause)
	} else {
		ended(err)
	}
	stopAsking()
	<-f.asker.stopped

	switch {
	case change.IsClosed(err):
		f.Logger.WarnContext(ctx, "tiercache: "+f.Kind+" follower ends, because a cache of its feed is closed", "error", err)
		return nil
	case errors.Is(err, redis.ErrClosed):
		return fmt.Errorf("%w: end the context, or close the tier.Client, before closing it", err)
	}
	return err
}

func (f *follower[P]) run(ctx context.Context) error {
	attempt := f.attemptAlone()
	if !f.Alone {
		if err := retry.CheckRedis(f.Redis); err != nil {
			return err
		}
		attempt = f.attempt
	}
	if err := f.admit(ctx); err != nil {
		return fmt.Errorf("%s: %w", f.Origin, err)
	}
	for ctx.Err() == nil {
		if err := attempt(ctx); isFinal(err) && ctx.Err() == nil {
			return err
		}
		retry.Sleep(ctx, f.Beat())
	}
	return nil
}

func isFinal(err error) bool { return errors.Is(err, redis.ErrClosed) || change.IsClosed(err) }

// admit waits for the database's first answer, and returns a refusal. Later refusals are only
// logged and retried, because a failover can cause one in passing.
func (f *follower[P]) admit(ctx context.Context) error {
	for {
		from, err := f.likelyStart(ctx)
		if err == nil {
			err = f.database.Check(ctx, from)
		}
		if err == nil || IsRefusal(err) || isFinal(err) && ctx.Err() == nil {
			return err
		}
		f.following.Failed(ctx, err)
		if !retry.Sleep(ctx, retry.Pause) {
			return nil
		}
	}
}

// attempt stands for election once and, if it wins, follows the log until something fails.
// Any failure gives up the lease, since another instance may be better placed.
func (f *follower[P]) attempt(ctx context.Context) error {
	t, err := f.stand(ctx)
	if err != nil {
		f.election.Failed(ctx, err)
		return err
	}
	f.election.Worked(ctx)
	if t == nil {
		return nil
	}
	if err = t.serve(ctx); err != nil {
		f.following.Failed(ctx, err)
	}
	return err
}

// attemptAlone returns attempt for a follower that has no election. Its one term keeps the position.
func (f *follower[P]) attemptAlone() func(context.Context) error {
	t := &Term[P]{follower: f}
	t.applied.Store(new(P))
	return func(ctx context.Context) error {
		err := t.follow(ctx)
		if err != nil {
			f.following.Failed(ctx, err)
		}
		return err
	}
}
