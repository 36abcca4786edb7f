package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

// sighting is what a loader or a watcher saw of a row.
type sighting struct {
	Row    int
	Value  value
	Exists bool
}

// view is cached in Redis, by a loader that reads the cache of rows.
type view struct {
	Saw       sighting
	By        string
	BeganStep int64 // of its load
	BeganAt   time.Duration
}

// pair is derived from two rows.
type pair [2]sighting

func nextRow(row int) int { return (row + 1) % rows }

// compose adds the caches that are built on the cache of rows.
func (i *instance) compose(d dice) {
	i.views = Must(tier.New(i.client, tier.Config[int, view]{
		Name: "view", L1TTL: 200 * time.Millisecond, RefreshAfter: time.Hour, L2TTL: time.Hour, MaxLoads: oneOf(d, 0, 1),
		Version: i.cfg.Version,
		Load: func(ctx context.Context, row int) (view, error) {
			began := i.history.now()
			saw, err := i.sight(ctx, row)
			return view{saw, i.name, began.step, began.at}, err
		},
	}))
	i.pairs = Must(tier.Derive(i.client, tier.Config[int, pair]{
		Name: "pair", Shared: d.chance(0.5), L1Entries: oneOf(d, 0, 0, 2),
		Load: func(ctx context.Context, row int) (p pair, err error) {
			if p[0], err = i.sight(ctx, row); err == nil {
				p[1], err = i.sight(ctx, nextRow(row))
			}
			return p, err
		},
	}))
}

func (i *instance) sight(ctx context.Context, row int) (sighting, error) {
	v, err := i.cache.Get(ctx, row)
	return sightingOf(row, v, err)
}

func sightingOf(row int, v value, err error) (sighting, error) {
	if errors.Is(err, tier.ErrNotFound) {
		return sighting{Row: row}, nil
	}
	return sighting{row, v, true}, err
}

// saw ends a read that had the row at second hand.
func (i *instance) saw(r read, s sighting) {
	if r.result.Value = s.Value; r.err == nil && !s.Exists {
		r.err = tier.ErrNotFound
	}
	i.endRead(r)
}

// getPair is a read of both rows, and is held to every promise that a Get of each would be.
func (i *instance) getPair(row int) {
	r := i.beginRead("derived Get", row, time.Minute)
	var p pair
	p, r.err = i.pairs.Get(context.Background(), row)
	for n := range p {
		r.row, r.kind = (row+n)%rows, derived
		i.saw(r, p[n])
	}
}

// getView holds a view that came from Redis to what was known when its load began.
func (i *instance) getView(row int) {
	r := i.beginRead("view Get", row, time.Minute)
	result, err := i.views.Lookup(context.Background(), row)
	if r.kind, r.err = derived, err; err == nil {
		if result.Source != tier.SourceL2 && result.Value.Saw.Value.Row >= 0 {
			return
		}
		r.kind, r.loader, r.began = nested, result.Value.By, moment{result.Value.BeganStep, result.Value.BeganAt}
	}
	i.saw(r, result.Value.Saw)
}

// rebuildView has the view of a row that was just written built again, by an instance that may not have heard.
func (i *instance) rebuildView(d dice, row int) {
	_ = i.views.Delete(context.Background(), row) // no view is held to this
	time.Sleep(oneOf(d, 0, 300*time.Millisecond))
	running := i.running()
	for _, n := range d.Perm(len(running)) {
		running[n].awake()
		running[n].getView(row)
	}
}

// watch notes now and then what a Watch last yielded, having given it time to catch up.
func (i *instance) watch(d dice, row int) {
	const catchUp = 3 * time.Second
	ctx, cancel := context.WithCancel(i.alive)
	latest := make(chan sighting, 1)
	slowness := oneOf(d, 0, 300*time.Millisecond)
	go func() {
		defer close(latest)
		for v, err := range i.cache.Watch(ctx, row) {
			if s, err := sightingOf(row, v, err); err == nil {
				select {
				case <-latest:
				default:
				}
				latest <- s
			}
			time.Sleep(slowness)
		}
	}()
	var last *sighting
	for n := 0; n < 4 && i.playing.Err() == nil; n++ {
		r := i.beginRead("Watch", row, time.Minute)
		if r.kind = watched; !sleep(ctx, catchUp) {
			break
		}
		select {
		case s, open := <-latest:
			if open {
				last = &s
			}
		default:
		}
		if last != nil {
			i.saw(r, *last)
		}
	}
	cancel()
	for range latest { // Watch must end with its context
		continue
	}
}

// insideWrite marks the context of a write, whose reads may load beside another's lease.
type insideWrite struct{}

// trade changes two rows under one Client.Update, named in either order, and reads from inside it.
func (i *instance) trade(d dice, row int) {
	other := (row + 1 + d.IntN(rows-1)) % rows
	i.writing("Update", row, func(first *write) error {
		err := errBusy
		i.writing("Update", other, func(second *write) error {
			sets := []tier.KeySet{i.cache.Keys(row), i.cache.Keys(other, row)}
			if i.plan.composed {
				sets = slices.Insert(sets, d.IntN(3), i.views.Keys(other, row))
			}
			ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
			defer cancel()
			err = i.client.Update(ctx, i.bodyOf(func(ctx context.Context) error {
				i.readInside(ctx, d, row, other)
				if i.awake(); ctx.Err() != nil {
					return ctx.Err()
				}
				i.history.count("trade")
				i.db.commit(first, d.chance(0.8))
				i.db.commit(second, d.chance(0.8))
				i.readInside(ctx, d, row, other)
				time.Sleep(d.upTo(300 * time.Millisecond))
				return nil
			}, first, second), sets...)
			err, first.ended = i.updated(err), i.history.now()
			second.ended = first.ended
			return err
		})
		return err
	})
}

func (i *instance) readInside(ctx context.Context, d dice, locked ...int) {
	ctx, row := context.WithValue(ctx, insideWrite{}, true), d.IntN(rows)
	if i.plan.composed && d.chance(0.3) {
		_, _ = i.views.Get(ctx, row) // whoever is served it later is checked
		return
	}
	if ctx.Value(transactionKey{}) == (transaction{row}) { // readOwn has that
		return
	}
	r := i.beginRead("Get in a write", row, time.Minute)
	if r.kind = inWrite; slices.Contains(locked, row) {
		r.atLeast, _ = i.db.visible(i, row)
	}
	if r.result, r.err = i.lookup(ctx, row); ctx.Err() == nil {
		i.endRead(r)
	}
}
