package fetch

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tiercache/tiercache/internal/admit"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/derive"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/tasks"
)

// A read inside a write. What the tiers have will do, unless the write has touched it. Anything else is loaded
// on the caller's goroutine and with its context, where the loader may find a transaction. So no tier and no
// other caller ever sees the result.

var errNotCached = errors.New("neither tier has the key")

func (f *Fetcher) readInWrite(c caller, reads []Read) {
	c.rules = c.in.Rules
	f.readCached(c, reads)
	var own []*Read
	var cold []copies.Key
	for i := range reads {
		switch r := &reads[i]; {
		case r.Answer.Err != nil:
			own, cold = append(own, r), append(cold, r.Key)
		case r.Answer.Item == nil, f.touched(c.in.Write, r.Key, r.Answer.Item):
			own = append(own, r)
		}
	}
	if !f.Fleet.NoLoader && c.ctx.Err() == nil {
		f.Start(cold...)
	}
	size := 1
	if f.LoadMany != nil {
		size = fleet.Batch
	}
	for batch := range slices.Chunk(own, size) {
		f.loadForWrite(c, batch)
	}
}

// readCached gives the keys that the write has not touched by name what either tier has, or an error.
func (f *Fetcher) readCached(c caller, reads []Read) {
	var untouched []Read
	var places []int
	for i, r := range reads {
		if f.Table.Judge.BypassLeft() == 0 && !f.touched(c.in.Write, r.Key, nil) {
			untouched, places = append(untouched, r), append(places, i)
		}
	}
	if !c.rules.AskRedis || f.Fleet.Strong {
		f.serve(c, untouched)
	}
	if !f.Table.Judge.Derived { // a recheck would give its sources what this write alone may see
		f.fetchRest(c, untouched)
	}
	for i, r := range untouched {
		if reads[places[i]].Answer = r.Answer; r.Answer.Item == nil && r.Answer.Err == nil {
			reads[places[i]].Answer.Err = errNotCached
		}
	}
}

// touched reports whether the write may have changed a key, or what its copy was made of. The copy may be nil.
func (f *Fetcher) touched(w *scope.Write, key copies.Key, it *copies.Item) bool {
	var tags []string
	if it != nil {
		tags = it.Tags()
	}
	if d, derived := it.Basis().(*derive.Derivation); derived && w.HasTouched() && d.RestsOn(func(s *derive.Source, text string, tags []string) bool {
		return w.Covers(fleet.Key{Cache: s.Cache, Text: text}, tags)
	}) {
		return true
	}
	return w.Covers(fleet.Key{Cache: f.Fleet, Text: key.Text}, tags)
}

// loadForWrite makes one loader call. It takes no place in MaxLoads, all of which may be with loaders that wait for the write.
func (f *Fetcher) loadForWrite(c caller, batch []*Read) {
	why, keys := wasLocked, make([]copies.Key, len(batch))
	if err := batch[0].Answer.Err; errors.Is(err, errNotCached) {
		why = wasAbsent
	} else if err != nil {
		why = noRedis
	}
	for i, r := range batch {
		keys[i] = r.Key
	}
	results, refusal := f.callForWrite(c, keys, why)
	for i, r := range batch {
		switch {
		case refusal.Err != nil:
			r.Answer = refusal
		case results[i].err != nil:
			r.Answer = failure(results[i].err)
		default:
			r.Answer = copies.Answer{Item: results[i].item, Source: copies.FromLoader}
		}
	}
}

func (f *Fetcher) callForWrite(c caller, keys []copies.Key, why Reason) (results []loaded, refusal copies.Answer) {
	if refusal = f.enter(c.ctx); refusal.Err != nil {
		return nil, refusal
	}
	defer f.Tasks.Leave()
	texts := make([]string, len(keys))
	for i, key := range keys {
		texts[i] = key.Text
	}
	inside, end, err := scope.LoadInWrite(c.ctx, c.in, f.Fleet, texts, f.LoadTimeout+TakeoverTime)
	if err != nil {
		return nil, failure(err)
	}
	defer end()
	ctx, cancel := context.WithTimeout(inside.Inside(c.ctx), f.LoadTimeout)
	defer cancel()
	if f.Limiter.Paced() {
		if err := f.Limiter.TakeToken(ctx, admit.Urgent); err != nil {
			f.Counts.Shed.Add(1)
			return nil, failure(cmp.Or(c.ctx.Err(), err))
		}
	}
	began := clock.Now()
	results, err = f.callHere(ctx, c.own, keys)
	switch f.Counts.countLoad(why, clock.Now().Sub(began), err); {
	case err == nil:
		return results, refusal
	case ctx.Err() != nil && c.ctx.Err() == nil:
		err = f.timedOut(err)
	}
	return nil, failure(err)
}

func (f *Fetcher) callHere(ctx context.Context, own *ownLoader, keys []copies.Key) (_ []loaded, err error) {
	defer tasks.Recover("the loader", &err)
	if own == nil {
		return f.loadKeys(ctx, keys)
	}
	value, err := own.load(ctx)
	return f.resultOf(keys[0], value, err)
}
