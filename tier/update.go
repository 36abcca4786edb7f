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

// Update is Client.Update with this key locked, for writers that must take turns. Meanwhile other readers
// and writers of the key wait, on every instance. The key is invalidated whatever write does.
//
// A writer waits for one holder at most LoadTimeout + 3 s. While Redis is away, a Strong cache returns
// ErrUnavailable and others run write, excluding only this instance's callers. write's context is cancelled
// if the lock is lost. Calls made with another context than write's wait for its lock too. After a write, the
// readers that waited get a turn, and then the writer that has waited longest. A killed writer's lock ends within 2 s.
//
// The lock orders the cache, not the database: Redis can lose it, so keep your transactions.
func (c *Cache[K, V]) Update(ctx context.Context, key K, write func(context.Context) error) error {
	return c.core.client.Update(ctx, write, c.Keys(key))
}

// KeySet is keys of one cache, for Client.Update.
type KeySet struct {
	client *Client
	cache  *fleet.Cache
	writes *tasks.Group
	texts  []string
	err    error
}

// Keys names keys for Client.Update, which reports any that is bad.
func (c *Cache[K, V]) Keys(keys ...K) KeySet {
	return c.core.keySet(c.keys.texts(keys))
}

func (c *core) keySet(texts []string, refusal error) KeySet {
	return KeySet{client: c.client, cache: c.fleet, writes: c.writes, texts: texts, err: cmp.Or(c.refuseIfDerived("Update"), refusal)}
}

// Update runs write, which makes a transaction and commits it, and has the caches follow the commit:
//
//	err := client.Update(ctx, func(ctx context.Context) error {
//		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return trade(ctx, tx) })
//	})
//
// Given write's context, Delete, Set, DeleteTags and Clear touch their keys: these are invalidated at once, and
// again when write returns. If the process dies in between, an old value lasts at most 5 s plus ReplicaLag, provided
// that Redis took and kept the touch. Set stores nothing, and a touch does not fail while Redis is away, except on
// a Strong cache. A NoLoader cache acts as it does outside.
//
// A touch leaves a mark: what others load under it expires within 5 s, or on a Strong cache is not kept, and their
// Set only deletes. Past 1,000 keys or tags, the mark is on their whole cache, or on all tags. It outlasts the
// write if two writes of one key have overlapped.
//
// A read with that context of a touched key, or of one that is not cached, calls the loader with the caller's
// context, where it may find the transaction. Such loads take turns, and nothing of them is cached. They take no
// place in MaxLoads, and a miss also starts an ordinary load in the background. The same holds for GetOrLoad's
// function and for a value derived from a touched key. Pin and Watch get what is committed. An Update with that
// context joins this one, and its keys stay locked until this one returns. Afterwards the context is like any
// other, except that after a failure Set only deletes.
//
// write runs at most once, and the result is its error or nil. Only if a Strong cache's invalidation is not
// confirmed is it ErrDeferred, which means that write succeeded. ErrUnavailable and ErrClosed mean that it never
// ran, so write's own error is made to match none of those three. The commit of a write that fails may still
// land, so what is loaded in the next 5 s expires then. Close waits for write, and cancels its context if it gives up.
//
// Most writes give no keys. Up to 1,000, in any order, are locked before write runs, as by Cache.Update.
func (c *Client) Update(ctx context.Context, write func(context.Context) error, keys ...KeySet) (err error) {
	if write == nil {
		return errors.New("tier: Update was given no write function: to only invalidate, call Delete")
	}
	wanted, owners, err := c.lockable(ctx, keys)
	if err != nil {
		return err
	}
	running, outermost := scope.JoinOrBegin(ctx)
	defer func() { // also when write panics
		if late := running.End(ctx, outermost); err == nil {
			err = tasks.Disown(late, context.Canceled, context.DeadlineExceeded)
		}
	}()
	writing, cancel := context.WithCancelCause(running.Stopped())
	defer context.AfterFunc(ctx, func() { cancel(ctx.Err()) })()
	for owner, name := range owners {
		if !running.Hold(owner, !outermost) {
			return fmt.Errorf("%w: %s", ErrClosed, name)
		}
		defer context.AfterFunc(owner.Life, func() { cancel(ErrClosed) })()
	}
	if err := running.Lock(withDeadlineOf{writing, ctx}, c.node, wanted, running.Stop); err != nil || owners.gaveUp() {
		return neverRan(ctx, owners, err)
	}

	inside, insideCtx := scope.Update(ctx, writing, running)
	committed := false
	defer func() {
		if !committed { // first, so that no call with its context finds it merely over
			running.Fail()
		}
		inside.End()
	}()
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

// gaveUp reports whether nothing could invalidate a commit.
func (o owners) gaveUp() bool {
	for owner := range o {
		if owner.Life.Err() != nil {
			return true
		}
	}
	return false
}

// lockable merges the sets, or says why they cannot be locked.
func (c *Client) lockable(ctx context.Context, sets []KeySet) ([]fleet.Key, owners, error) {
	wanted, all := map[fleet.Key]bool{}, owners{c.writes: "the Client"}
	for _, set := range sets {
		switch {
		case set.client == nil:
			continue
		case set.client != c:
			return nil, nil, fmt.Errorf("tier: Update was given keys of the cache %q, which belongs to another Client", set.cache.Name)
		case set.err != nil:
			return nil, nil, set.err
		}
		all[set.writes] = "cache " + strconv.Quote(set.cache.Name)
		for _, text := range set.texts {
			if wanted[fleet.Key{Cache: set.cache, Text: text}] = true; len(wanted) > fleet.MostLocks {
				return nil, nil, fmt.Errorf("tier: Update was given more than %d keys, the last of the cache %q: give it none, and Delete inside it", fleet.MostLocks, set.cache.Name)
			}
		}
	}
	return slices.Collect(maps.Keys(wanted)), all, ctx.Err()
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
