package sim

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/tier"
)

// markTerm is how long a mark may outlast its write, if it is not lifted.
const markTerm = lateCommit + 3*time.Second

// transaction is a change to a row that only the loaders which find it in their context can see.
type transaction struct{ row int }

type transactionKey struct{}

// blindRead is a read inside a write that did not see the write's own change.
type blindRead struct {
	read
	through string
}

// touch is one way for a write to tell the cache of its row.
type touch struct {
	call string // as which the checks know it
	do   func(ctx context.Context) error
}

func (i *instance) someTouch(d dice, row int) touch {
	deleting := touch{"Delete", func(ctx context.Context) error { return i.cache.Delete(ctx, row) }}
	ways := []touch{
		deleting, deleting,
		{"Delete", func(ctx context.Context) error { return i.cache.Set(ctx, row, i.uncommitted(row)) }},
		{"Delete", func(ctx context.Context) error { return i.cache.Update(ctx, row, deleting.do) }},
		{"Clear", i.cache.Clear},
	}
	if _, exists := i.db.visible(i, row); exists && i.plan.tagged {
		ways = append(ways, touch{"DeleteTags", func(ctx context.Context) error { return i.client.DeleteTags(ctx, tagOf(row)) }})
	}
	return oneOf(d, ways...)
}

func (i *instance) uncommitted(row int) value {
	return value{Row: row, Shape: i.cfg.Version, LoadedAt: i.plan.stamp(i.history.now()), Uncommitted: true}
}

// transact changes a row inside Client.Update. It may begin again, as after a savepoint or a serialization
// failure. Then it commits, rolls back, or gives up on a commit that lands later.
func (i *instance) transact(d dice, row int) {
	if i.plan.noLoader { // such a cache is outside the promise
		return
	}
	way, late := i.someTouch(d, row), false
	work := func() {
		time.Sleep(d.upTo(oneOf(d, time.Millisecond, time.Millisecond, 300*time.Millisecond, 8*time.Second)))
	}
	i.writing(way.call, row, func(w *write) error {
		w.touched = true
		err := i.updated(i.client.Update(context.Background(), i.bodyOf(func(ctx context.Context) error {
			for again := true; again; again = d.chance(0.2) {
				inside := context.WithValue(context.WithValue(ctx, insideWrite{}, true), transactionKey{}, transaction{row})
				if err := way.do(inside); err != nil {
					return err
				}
				work()
				i.readOwn(inside, d, row, way)
				i.readInside(inside, d)
			}
			if i.awake(); ctx.Err() != nil {
				return ctx.Err()
			}
			i.history.count("transaction")
			switch d.IntN(5) {
			case 0:
				return errRolledBack
			case 1:
				late = true
				return context.DeadlineExceeded
			}
			i.db.commit(w, way.call == "DeleteTags" || d.chance(0.8))
			work()
			return nil
		}, w)))
		if w.ended = i.history.now(); late {
			time.Sleep(d.upTo(time.Second))
			i.db.commit(w, true)
		}
		return err
	})
}

// readOwn reads the row that a write has touched, or a value that is derived from it.
func (i *instance) readOwn(ctx context.Context, d dice, row int, way touch) {
	r := blindRead{i.beginRead("Get", row, time.Minute), "the cache"}
	if i.plan.composed && d.chance(0.5) {
		var p pair
		p, r.err = i.pairs.Get(ctx, row)
		r.result.Value, r.through = p[0].Value, "a derived value"
	} else {
		r.result, r.err = i.lookup(ctx, row)
	}
	missing := errors.Is(r.err, tier.ErrNotFound)
	answered := (r.err == nil || missing) && r.result.Value.Row >= 0 && ctx.Err() == nil
	untagged := way.call == "DeleteTags" && (missing || r.through != "the cache") // a missing row has no tags
	if r.ended = i.history.now(); answered && !untagged && !r.result.Value.Uncommitted {
		record(i.history, &i.history.blindReads, "blind read", r)
	}
}

// updated gives an Update's result as the checks want it: ErrDeferred if Redis may have yet to take its invalidation.
func (i *instance) updated(err error) error {
	if errors.Is(err, tier.ErrDeferred) && !i.plan.strong {
		return errNeedlessError
	}
	if err == nil && i.client.Stats().Deferred > 0 {
		return tier.ErrDeferred
	}
	return err
}

var errNeedlessError = errors.New("ErrDeferred, though no cache is Strong")

func (c *checker) checkTransactions() {
	for _, r := range c.reads {
		if r.result.Value.Uncommitted {
			c.violate("Nothing uncommitted is served", r.row, r.began.at-markTerm, r.span, "%v's %s got a value that was never committed", r.by, r.call)
		}
	}
	for _, r := range c.blindReads {
		c.violate("A write sees its own changes", r.row, r.began.at, r.span, "%v read %+v through %s", r.by, r.result.Value, r.through)
	}
	for _, w := range c.writes {
		if errors.Is(w.err, errNeedlessError) {
			c.violate("A committed Update returns nil", w.row, w.began.at, w.span, "%v's returned %v", w.by, w.err)
		}
	}
}

// keptMark reports whether nothing can have kept a write's mark from Redis, or taken it away.
func (c *checker) keptMark(w write) bool {
	return w.touched && !c.unsettled(w.began.at, w.ended.at+markTerm) && !c.struck(w.began.at-time.Second, w.ended.at+markTerm, slows, losesKey)
}

// sharedMark reports whether a write's mark may not have been lifted: another write had the row too, or the
// message that lifts it may have been lost.
func (c *checker) sharedMark(w write) bool {
	for _, other := range c.writes {
		if w.touched && other.row == w.row && other.began != w.began && other.touches(w.began.at-markTerm, w.ended.at) {
			return true
		}
	}
	return w.touched && c.struck(w.began.at-time.Second, w.ended.at+time.Second, slows, losesMessages, losesKey)
}
