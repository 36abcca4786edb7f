package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/tasks"
)

// maxUpdateKeys is how many keys one Update may lock.
const maxUpdateKeys = 1000

// Update runs write, your change to the database, under the key's lock across all instances, and
// invalidates the key whatever write does. Meanwhile other readers and writers of the key wait.
// Given write's context, a Get of a locked key loads uncached and a write to this one fails at once.
//
// write runs at most once. ErrDeferred means that it succeeded; ErrUnavailable and ErrClosed, that it
// never ran. Its own error is returned unchanged, except that it matches none of those three. While
// Redis is away, a Strong cache returns ErrUnavailable and others run write, excluding only this
// instance's callers.
//
// write's context is cancelled if the lock is lost, or if Close gives up waiting. The commit of a write
// that fails may still land, so what is loaded in the next 5 s expires then.
//
// The lock orders the cache, not the database: Redis can lose it, so keep your transactions.
func (c *Cache[K, V]) Update(ctx context.Context, key K, write func(context.Context) error) error {
	return c.core.client.Update(ctx, write, c.Keys(key))
}

// KeySet is keys of one cache, for Client.Update.
type KeySet struct {
	client *Client
	cache  *fleet.Cache
	tasks  *tasks.Group
	texts  []string
	err    error
}

// Keys names keys for Client.Update, which reports any that is bad.
func (c *Cache[K, V]) Keys(keys ...K) KeySet {
	return c.core.keySet(c.keys.texts(keys))
}

func (c *core) keySet(texts []string, refusal error) KeySet {
	return KeySet{client: c.client, cache: c.fleet, tasks: c.tasks, texts: texts, err: cmp.Or(c.refuseIfDerived("Update"), refusal)}
}

// Update is Cache.Update for up to 1,000 keys of any of the Client's caches, such as both sides of a trade:
//
//	client.Update(ctx, trade, wallets.Keys(buyer, seller), guilds.Keys(guild))
//
// It holds them all before write runs, in as many round trips as for one, and their order does not
// matter. No read made with write's context waits for a lock. A Delete, DeleteTags or Clear made with
// it is made again when write returns, since it came before the commit. An Update inside another's
// write can deadlock with one that nests the other way round, so name all the keys in one.
func (c *Client) Update(ctx context.Context, write func(context.Context) error, keys ...KeySet) (err error) {
	if write == nil {
		return errors.New("tier: Update was given no write function: to only invalidate, call Delete")
	}
	wanted, owners, err := c.lockable(ctx, keys)
	if err != nil {
		return err
	}
	writing, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() { cancel(ctx.Err()) })()
	for owner, name := range owners {
		if !owner.Enter() {
			return fmt.Errorf("%w: %s", ErrClosed, name)
		}
		defer owner.Leave()
		defer context.AfterFunc(owner.Life, func() { cancel(ErrClosed) })()
	}

	lock, err := c.node.Lock(withDeadlineOf{writing, ctx}, slices.Collect(maps.Keys(wanted)), cancel)
	if err != nil {
		return neverRan(ctx, owners, err)
	}
	inside, insideCtx := scope.Write(ctx, writing, wanted)
	committed := false
	defer func() { // also when write panics
		inside.End()
		// Repeats go first, or a freed key could be loaded from a source that still has its old value.
		repeats := inside.Repeats()
		if late := cmp.Or(repeat(ctx, repeats), lock.Unlock(ctx, committed)); committed {
			err = tasks.Disown(late, context.Canceled, context.DeadlineExceeded)
		} else if len(repeats) > 0 {
			c.repeatAfterLateCommit(append(slices.Clip(repeats), lock.Delete))
		}
	}()
	if owners.gaveUp() { // nothing could invalidate its commit
		return ErrClosed
	}
	err = write(insideCtx)
	committed = err == nil
	return tasks.Disown(err, ErrDeferred, ErrUnavailable, ErrClosed)
}

// withDeadlineOf shows the deadline of a caller whose end already cancels the Context.
type withDeadlineOf struct {
	context.Context
	caller context.Context
}

func (c withDeadlineOf) Deadline() (time.Time, bool) { return c.caller.Deadline() }

// owners are those whose Close waits for an Update, and their names.
type owners map[*tasks.Group]string

func (o owners) gaveUp() bool {
	for owner := range o {
		if owner.Life.Err() != nil {
			return true
		}
	}
	return false
}

// lockable merges the sets, or says why they cannot be locked.
func (c *Client) lockable(ctx context.Context, sets []KeySet) (map[fleet.Key]bool, owners, error) {
	wanted, all, inside := map[fleet.Key]bool{}, owners{}, scope.Of(ctx)
	for _, set := range sets {
		switch {
		case set.client == nil:
			continue
		case set.client != c:
			return nil, nil, fmt.Errorf("tier: Update was given keys of the cache %q, which belongs to another Client", set.cache.Name)
		case set.err != nil:
			return nil, nil, set.err
		}
		all[set.tasks] = "cache " + strconv.Quote(set.cache.Name)
		for _, text := range set.texts {
			key := fleet.Key{Cache: set.cache, Text: text}
			if wanted[key] = true; len(wanted) > maxUpdateKeys {
				return nil, nil, fmt.Errorf("tier: Update was given more than %d keys, the last of the cache %q: split the write, or use a tag", maxUpdateKeys, set.cache.Name)
			}
			if inside.Locks(key) {
				return nil, nil, errInsideUpdate
			}
		}
	}
	if len(all) == 0 {
		all[c.tasks] = "the Client"
	}
	return wanted, all, ctx.Err()
}

// repeat makes a write's own invalidations again.
func repeat(ctx context.Context, invalidations []scope.Invalidation) (err error) {
	for _, invalidate := range invalidations {
		if failure := invalidate(ctx); errors.Is(failure, ErrDeferred) { // write was told of any other
			err = cmp.Or(err, failure)
		}
	}
	return err
}

// repeatAfterLateCommit is for a write that failed, whose commit may land later still. Close waits for it.
func (c *Client) repeatAfterLateCommit(invalidations []scope.Invalidation) {
	if !c.writes.Enter() {
		return
	}
	go func() {
		defer c.writes.Leave()
		if tasks.Sleep(c.writes.Life, fleet.LateCommit) {
			_ = repeat(c.writes.Life, invalidations) // what is deferred is sent later
		}
	}()
}

// neverRan names why an Update did not get its locks.
func neverRan(caller context.Context, owners owners, err error) error {
	switch {
	case caller.Err() != nil:
		return caller.Err()
	case owners.gaveUp():
		return ErrClosed
	case errors.Is(err, context.Canceled): // a lock was lost while the others were being asked
		return fmt.Errorf("%w: the lock was lost before write could begin", ErrUnavailable)
	}
	return err
}
