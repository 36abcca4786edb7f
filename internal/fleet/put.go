package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/admit"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/outbox"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

// A NoLoader cache's Set. Every other write ends as a deletion when in doubt, and is deferred when it
// fails. This one stores its value or changes nothing, and is over once its outcome is final.

const outboxPoll = 2 * time.Millisecond

var (
	errKeyLocked = refusal{"the value was not stored, since an Update has its key locked: try again", []error{ErrUnavailable}}
	errNoRoom    = refusal{"the value was not stored, since Redis is full: raise maxmemory", []error{ErrUnavailable}}
	errTooLate   = refusal{"the value was not stored, since it took over twice RedisTimeout to reach Redis: try again", []error{ErrUnavailable}}
	errL1Full    = refusal{"the value was not stored, since L1 is full and nothing else has its values: raise L1Entries or L1Bytes", []error{admit.ErrOverloaded}}

	errStillDeferred = errors.New("an earlier invalidation has yet to reach Redis")
)

// ReadyToPut returns once nothing that has already happened can remove a value that is stamped and Put now.
func (c *Cache) ReadyToPut(ctx context.Context, text string) error {
	return cmp.Or(ctx.Err(), c.destination.readyToPut(ctx, c, text))
}

// Put stores a value and invalidates the key on other instances. After an error the key has its old value or this one.
func (c *Cache) Put(ctx context.Context, text string, value *Value) error {
	c.Sent.Add(1)
	return c.destination.put(ctx, c, text, value)
}

func (r *Remote) readyToPut(ctx context.Context, c *Cache, text string) error {
	if c.localLocks.mayStandIn(text) {
		return errKeyLocked
	}
	err := r.awaitTurn(ctx, c, text)
	if err == nil {
		err = r.AwaitDeferredTags(ctx, c)
	}
	if err == nil {
		err = r.awaitReplay(ctx, r.Store.Key(c.Name, text), func() bool { return r.Pending(c, text).Invalid })
	}
	// A Clear whose message is on its way would void the value. None is made while the control record is away.
	if err == nil && r.Store.Reaches(r.Store.ControlKey()) {
		err = r.CatchUp(ctx)
	}
	if err == nil && !r.Store.Reaches(r.Store.Key(c.Name, text)) {
		err = l2.ErrDown
	}
	return notStored(ctx, err)
}

// AwaitDeferredTags waits for the deletions of tags that may concern a NoLoader cache. Other caches do
// without Redis meanwhile, which this one cannot.
func (r *Remote) AwaitDeferredTags(ctx context.Context, c *Cache) error {
	return r.awaitReplay(ctx, r.Store.ControlKey(), func() bool { return c.NoLoader && c.Tagged && r.ifOwing((*outbox.Outbox).HasTags) })
}

func (r *Remote) awaitReplay(ctx context.Context, key string, pending func() bool) error {
	for began := clock.Now(); pending(); {
		switch {
		case !r.Store.Reaches(key):
			return l2.ErrDown
		case clock.Now().Sub(began) > r.Patience():
			return errStillDeferred
		case !tasks.Sleep(ctx, outboxPoll):
			return ctx.Err()
		}
	}
	return nil
}

func notStored(ctx context.Context, cause error) error {
	if cause == nil {
		return nil
	}
	return cmp.Or(ctx.Err(), fmt.Errorf("%w: the value was not stored: %w", ErrUnavailable, cause))
}

// put goes on without a caller who leaves.
func (r *Remote) put(ctx context.Context, c *Cache, text string, value *Value) error {
	if ctx.Done() == nil {
		return r.putToTheEnd(ctx, c, text, value)
	}
	var err error
	over := make(chan struct{})
	value.Tasks.Go(func() {
		defer close(over)
		err = r.putToTheEnd(ctx, c, text, value)
	})
	if tasks.Await(ctx, over) == nil {
		return err
	}
	forget := r.stragglers.add(c.Name, text)
	value.Tasks.Go(func() {
		<-over
		forget()
	})
	return ctx.Err()
}

func (r *Remote) putToTheEnd(caller context.Context, c *Cache, text string, value *Value) error {
	key, life := c.keyChange(text), value.Tasks.Life
	key.Spare.Since = max(key.Spare.Since, value.After)
	record := value.Record.Encoded()
	ended := r.watchPut(putID{keyName{c.Name, text}, record.Checksum()})
	put := r.Store.Put(life, caller, key.Change, record)
	ended(put.Outcome != l2.Stored && (put.Err == nil || put.Until != 0))
	switch {
	case put.Err != nil && put.Until == 0:
		return notStored(caller, put.Err)
	case put.Err != nil: // it must not land on top of whatever its caller does next
		tasks.Sleep(life, put.Until.Add(r.Store.Clock.Error()).Sub(clock.Now()))
		c.hook.KeyDoubted(text)
		return fmt.Errorf("%w: the value may or may not have been stored: %w", ErrUnavailable, put.Err)
	case put.Outcome == l2.Stored:
		r.node.applyHere(change{keys: []keyChange{key}, value: value}, receipt{stored: true})
		return nil
	case put.Outcome == l2.KeyLocked:
		return errKeyLocked
	case put.Outcome == l2.NoRoom:
		return errNoRoom
	case put.Outcome == l2.TooLate:
		return cmp.Or(caller.Err(), error(errTooLate))
	case put.Outcome == l2.Superseded && value.After != 0:
		// By Redis's own clock the other Set began during this one, which it may as well have overwritten.
		c.invalidateHere(text, key.Lag)
		return nil
	default:
		return OvertakenError{put.At}
	}
}

// OvertakenError is from a Put that met a later value. It may be made anew, with Value.After.
type OvertakenError struct{ At clock.Time }

func (OvertakenError) Error() string {
	return "tier: the value was not stored, since other writes kept overtaking it: try again"
}

func (OvertakenError) Unwrap() error { return ErrUnavailable }
