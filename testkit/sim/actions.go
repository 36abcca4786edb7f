package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/tier"
)

// action is something that a player does to a row. Besides those of its plan, every player uses Get.
type action struct {
	name string // under which it is counted, once it has had an effect
	do   func(i *instance, d dice, row int)
}

var actions = []action{
	{"GetMany", (*instance).getMany},
	{"TryGet", (*instance).tryGet},
	{"Pinned.Value", (*instance).pin},
	{"Warm", (*instance).warm},
	{"Delete", (*instance).delete},
	{"Set", (*instance).set},
	{"Clear", (*instance).clear},
	{"DeleteTags", (*instance).deleteTags},
	{"Update", (*instance).update},
	{"Update", (*instance).update},
	{"rolled-back Update", (*instance).rollBackUpdate},
	{"timed-out Update", (*instance).timeOutUpdate},
	{"transaction", (*instance).transact},
	{"transaction", (*instance).transact},
	{"trade", (*instance).trade},
	{"Watch", (*instance).watch},
	{"Bypass", (*instance).bypass},
	{"forgotten write", (*instance).forget},
}

var (
	errRolledBack = errors.New("rolled back")
	errBusy       = errors.New("not begun, since a Set has the other row")
)

func (i *instance) play(d dice) {
	for sleep(i.playing, d.upTo(i.plan.pace)) && i.alive.Err() == nil {
		i.awake()
		switch row := min(d.IntN(rows), d.IntN(rows)); {
		case !d.chance(i.plan.readShare) && !i.writesHeld():
			i.nextAction(d).do(i, d, row)
		case i.plan.composed && d.chance(0.4):
			i.getView(row)
		case i.plan.composed && d.chance(0.5):
			i.getPair(row)
		default:
			i.get(row, oneOf(d, 5*time.Millisecond, time.Minute, time.Minute, time.Minute))
		}
	}
}

func (i *instance) nextAction(d dice) action {
	if i.plan.directed {
		return i.plan.actions[int(i.actionsTaken.Add(1)-1)%len(i.plan.actions)]
	}
	return oneOf(d, i.plan.actions...)
}

func (i *instance) beginRead(call string, row int, deadline time.Duration) read {
	return read{span: span{began: i.history.now()}, by: i, call: call, row: row, deadline: deadline}
}

func (i *instance) endRead(r read) {
	h := i.history
	r.ended = h.now()
	h.note(r.row, "%v %s from %.4fs: version %d by %v, error %v", i, r.call, r.began.at.Seconds(), r.result.Value.Version, r.result.Source, r.err)
	// With NoLoader, the calls that bring none learn nothing from a miss.
	if unloaded := i.plan.noLoader && r.err != nil && r.call != "Get" && r.kind != inWrite; !i.killed.Load() && !unloaded {
		record(h, &h.reads, r.call, r)
	}
}

func (i *instance) get(row int, deadline time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	r := i.beginRead("Get", row, deadline)
	r.result, r.err = i.lookup(ctx, row)
	i.endRead(r)
}

func (i *instance) getMany(d dice, row int) {
	asked, r := []int{row, (row + 1 + d.IntN(rows-1)) % rows}, i.beginRead("GetMany", row, time.Minute)
	found, err := i.cache.GetMany(context.Background(), asked)
	for _, r.row = range asked {
		var exists bool
		switch r.result.Value, exists = found[r.row]; {
		case exists:
			r.err = nil
		case err == nil:
			r.err = tier.ErrNotFound
		default:
			r.err = err
		}
		i.endRead(r)
	}
}

func (i *instance) tryGet(_ dice, row int) {
	r, ok := i.beginRead("TryGet", row, 0), false
	if r.result.Value, ok = i.cache.TryGet(row); ok {
		i.endRead(r)
	}
}

func (i *instance) pin(d dice, row int) {
	pinned, err := i.cache.Pin(context.Background(), row)
	if err != nil {
		return
	}
	defer pinned.Close()
	for range 10 {
		time.Sleep(d.upTo(i.plan.pace))
		i.awake()
		r, current := i.beginRead("Pinned.Value", row, 0), false
		if r.result.Value, current = pinned.Value(); current {
			i.endRead(r)
		}
	}
}

func (i *instance) warm(_ dice, row int) {
	r := i.beginRead("Warm", row, time.Minute)
	r.err = i.cache.Warm(context.Background(), slices.Values([]int{row, (row + 1) % rows}), nil)
	i.endRead(r)
}

// writing records a write, if the row is free for it.
func (i *instance) writing(call string, row int, do func(w *write) error) {
	release, ok := i.turns.take(row, call == "Set")
	if !ok {
		return
	}
	defer release()
	h := i.history
	w := write{span: span{began: h.now()}, by: i, call: call, row: row}
	h.note(row, "%v begins %s", i, call)
	w.err = do(&w)
	if w.ended.step == 0 {
		w.ended = h.now()
	}
	h.note(row, "%v ends %s: %v", i, call, w.err)
	if !errors.Is(w.err, errBusy) {
		record(h, &h.writes, call, w)
	}
	if i.plan.composed {
		i.busy.Go(func() { i.rebuildView(i.delays.split(), row) })
	}
}

func (i *instance) delete(d dice, row int) {
	i.writing("Delete", row, func(w *write) error {
		i.db.commit(w, d.chance(0.8))
		return i.cache.Delete(context.Background(), row)
	})
}

func (i *instance) clear(d dice, row int) {
	i.writing("Clear", row, func(w *write) error {
		i.db.commit(w, d.chance(0.8))
		return i.cache.Clear(context.Background())
	})
}

func (i *instance) deleteTags(_ dice, row int) {
	if _, exists := i.db.visible(i, row); !exists || !i.plan.tagged {
		return
	}
	i.writing("DeleteTags", row, func(w *write) error {
		i.db.commit(w, true)
		return i.client.DeleteTags(context.Background(), tagOf(row))
	})
}

// set may give up before Redis answers, and may then Warm beside its own unconfirmed write.
func (i *instance) set(d dice, row int) {
	i.writing("Set", row, func(w *write) error {
		if i.db.commit(w, true); w.version == 0 {
			return errRolledBack
		}
		ctx, cancel := context.WithTimeout(context.Background(), oneOf(d, time.Minute, time.Minute, 50*time.Microsecond))
		defer cancel()
		err := i.cache.Set(ctx, row, value{Row: row, Version: w.version, Shape: i.cfg.Version, LoadedAt: i.plan.stamp(w.commit)})
		if w.ended = i.history.now(); err != nil && d.chance(0.5) {
			i.warm(d, row)
		}
		time.Sleep(3 * redisTimeout) // a copy of it may be stored until then
		return err
	})
}

// updating runs body as the write of an Update.
func (i *instance) updating(call string, row int, body func(ctx context.Context, w *write) error) {
	i.writing(call, row, func(w *write) error {
		ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		defer cancel()
		return i.updated(i.cache.Update(ctx, row, i.bodyOf(func(ctx context.Context) error { return body(ctx, w) }, w)))
	})
}

// bodyOf records a run of body in the writes that it makes.
func (i *instance) bodyOf(body func(context.Context) error, writes ...*write) func(context.Context) error {
	return func(ctx context.Context) error {
		began := i.history.now()
		for _, w := range writes {
			i.history.note(w.row, "%v runs its write", i)
		}
		err := body(ctx)
		for _, w := range writes {
			w.runs, w.body, w.bodyErr = w.runs+1, span{began, i.history.now()}, err
		}
		return err
	}
}

func (i *instance) update(d dice, row int) {
	i.updating("Update", row, func(ctx context.Context, w *write) error {
		work := func() time.Duration {
			return d.upTo(oneOf(d, 10*time.Millisecond, 300*time.Millisecond, 3*lockTerm))
		}
		time.Sleep(work())
		if i.awake(); ctx.Err() != nil {
			return ctx.Err()
		}
		i.db.commit(w, d.chance(0.7))
		time.Sleep(work())
		return nil
	})
}

func (i *instance) rollBackUpdate(_ dice, row int) {
	i.updating("rolled-back Update", row, func(ctx context.Context, _ *write) error {
		gone, cancel := context.WithCancel(ctx)
		cancel()
		return errors.Join(errRolledBack, i.cache.Delete(gone, rows)) // a row that nobody reads
	})
}

// timeOutUpdate's write returns an error while its commit is still on the way.
func (i *instance) timeOutUpdate(d dice, row int) {
	i.writing("timed-out Update", row, func(w *write) error {
		err := i.cache.Update(context.Background(), row, func(context.Context) error {
			w.runs, w.bodyErr = w.runs+1, context.DeadlineExceeded
			w.body = span{i.history.now(), i.history.now()}
			return w.bodyErr
		})
		if w.ended = i.history.now(); w.runs > 0 {
			time.Sleep(d.upTo(time.Second))
			i.db.commit(w, true)
		}
		return err
	})
}
