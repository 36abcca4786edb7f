// Package outbox holds what an instance owes Redis: the invalidations that it could not deliver, and those
// that Redis has lost. It has no goroutine, lock, clock or I/O.
package outbox

import (
	"cmp"
	"container/list"
	"maps"
	"slices"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

const (
	// Limit is about how much memory the deferred invalidations take at most: some 100,000 short keys.
	Limit    = 32 << 20
	overhead = 320
)

// Invalidation is all that is needed to invalidate one key in Redis, now or later.
type Invalidation struct {
	l2.Change
	Filtered  bool       // the cache has a filter, which must learn of the key first
	NotBefore clock.Time // until then an unconfirmed Set of the key may still be stored
	Order     string     // of the fields in Text, if that may not be the fleet's
}

// Route is what must be reachable for something to be delivered, so that a master which is down holds up no other.
type Route struct {
	Log    string // the tag of the key's master; "" for the control record's
	Filter string // a cache whose bitmaps must be reachable too
}

// Outbox is empty if zero. Nothing in it costs more for its being full, but for a collapse.
type Outbox struct {
	queues map[Route]*list.List // of *parcel, oldest first
	owed   map[name]*debt
	last   uint64
	bytes  map[string]int // by cache, of the keys that a Clear could replace
	total  int
	tags   int // how many of the debts are about tags

	lost replays
}

// name is a key, or with no cache a target.
type name struct{ cache, text string }

// debt is everything that is owed on one name. A name that is written again keeps its first place in the
// order and also takes the last, since what was built on it may have been invalidated in between.
type debt struct {
	Invalidation
	places  []*list.Element
	replays int // lost entries that name it
}

type parcel struct {
	name
	route Route
	order uint64
	sent  bool // so it no longer stands for later writes
}

// Len is how many keys, targets and lost entries are owed.
func (o *Outbox) Len() int { return len(o.owed) + o.lost.others }

// Cover is what the outbox has against a key. The zero Cover is nothing.
type Cover struct {
	Invalid bool     // Redis may hold a value that this instance knows to be invalid...
	Spare   l2.Spare // ...unless this leaves it
	Replay  bool     // the write was made long ago, and perhaps not by this instance
}

// Covers looks a key up.
func (o *Outbox) Covers(cache, text string, tagged bool) Cover {
	if (tagged && o.tags > 0) || o.owed[targetName(l2.CacheTarget(cache))] != nil {
		return Cover{Invalid: true}
	}
	if d := o.owed[name{cache, text}]; d != nil {
		return Cover{Invalid: true, Spare: d.Spare, Replay: len(d.places) == 0}
	}
	return Cover{}
}

// HasTags reports whether any deletion of tags is owed.
func (o *Outbox) HasTags() bool { return o.tags > 0 }

func targetName(target l2.Target) name { return name{text: string(target)} }

func (n name) aboutTags() bool {
	_, whole := l2.Target(n.text).Cache()
	return n.cache == "" && !whole
}

// Full reports whether Limit has been reached.
func (o *Outbox) Full() bool { return o.total >= Limit }

// HasRoomFor is false for a key that can neither be held within Limit nor become a Clear.
func (o *Outbox) HasRoomFor(key Invalidation) bool {
	return key.Spare.Since == 0 || o.total < Limit || len(o.bytes) > 0 || o.owed[name{key.Cache, key.Text}] != nil
}

// AddKey defers a key. It returns the cache whose keys have become a Clear to make room, if any.
func (o *Outbox) AddKey(route Route, key Invalidation) (cleared string) {
	if whole := l2.CacheTarget(key.Cache); key.Spare.Since == 0 && o.owed[targetName(whole)] != nil {
		o.queue(Route{}, targetName(whole)) // a Clear also voids a Set that arrives after it, whose stamp is older
		return ""
	}
	n := name{key.Cache, key.Text}
	o.debt(n).merge(key)
	o.queue(route, n)
	return o.makeRoom()
}

// AddTarget defers a target. If there is no room for a tag, AllTags takes its place, and whole is false.
func (o *Outbox) AddTarget(target l2.Target) (cleared string, whole bool) {
	n, cleared := targetName(target), o.makeRoom()
	if whole = !n.aboutTags() || o.total < Limit || o.owed[n] != nil; !whole {
		n = targetName(l2.AllTags)
	}
	o.queue(Route{}, n)
	return cleared, whole
}

func (o *Outbox) debt(n name) *debt {
	if o.owed == nil {
		o.owed, o.queues, o.bytes = map[name]*debt{}, map[Route]*list.List{}, map[string]int{}
	}
	if o.owed[n] == nil {
		o.owed[n] = new(debt)
	}
	return o.owed[n]
}

func (d *debt) merge(key Invalidation) {
	key.Lag, key.Lock, key.NotBefore = max(key.Lag, d.Lag), cmp.Or(key.Lock, d.Lock), max(key.NotBefore, d.NotBefore)
	key.Filtered, key.Order = key.Filtered || d.Filtered, cmp.Or(key.Order, d.Order)
	if d.Spare.Since > key.Spare.Since {
		key.Spare = d.Spare
	}
	d.Invalidation = key
}

func (o *Outbox) queue(route Route, n name) {
	d := o.debt(n)
	if len(d.places) == 0 {
		o.weigh(n, d, 1)
	}
	if last := len(d.places) - 1; last > 0 && !parcelAt(d.places[last]).sent {
		o.remove(d.places[last])
	}
	if o.queues[route] == nil {
		o.queues[route] = list.New()
	}
	o.last++
	d.places = append(d.places, o.queues[route].PushBack(&parcel{name: n, route: route, order: o.last}))
}

func parcelAt(place *list.Element) *parcel { return place.Value.(*parcel) } //nolint:forcetypeassert // a queue has nothing else

func (o *Outbox) weigh(n name, d *debt, sign int) {
	size := sign * (overhead + len(n.text))
	o.total += size
	switch {
	case n.aboutTags():
		o.tags += sign
	case n.cache != "" && d.Spare.Since == 0:
		if o.bytes[n.cache] += size; o.bytes[n.cache] <= 0 {
			delete(o.bytes, n.cache)
		}
	}
}

// remove takes out a parcel, unless a collapse has.
func (o *Outbox) remove(place *list.Element) {
	p := parcelAt(place)
	d := o.owed[p.name]
	if d == nil || !slices.Contains(d.places, place) {
		return
	}
	if o.queues[p.route].Remove(place); o.queues[p.route].Len() == 0 {
		delete(o.queues, p.route)
	}
	if d.places = slices.DeleteFunc(d.places, func(other *list.Element) bool { return other == place }); len(d.places) == 0 {
		o.weigh(p.name, d, -1)
		o.forgetIfPaid(p.name, d)
	}
}

func (o *Outbox) forgetIfPaid(n name, d *debt) {
	if len(d.places) == 0 && d.replays == 0 {
		delete(o.owed, n)
	}
}

// makeRoom replaces the keys of the cache that has the most by its Clear.
func (o *Outbox) makeRoom() (cleared string) {
	if o.total <= Limit || len(o.bytes) == 0 {
		return ""
	}
	cleared = slices.MaxFunc(slices.Sorted(maps.Keys(o.bytes)), func(a, b string) int { return o.bytes[a] - o.bytes[b] })
	for n, d := range o.owed {
		for n.cache == cleared && d.Spare.Since == 0 && len(d.places) > 0 {
			o.remove(d.places[0])
		}
	}
	delete(o.bytes, cleared)
	o.queue(Route{}, targetName(l2.CacheTarget(cleared)))
	return cleared
}

// Batch is what one step of a delivery sends, in this order.
type Batch struct {
	Keys    []Invalidation
	Targets []l2.Target
	Later   []Invalidation // those of Keys that were also written after one of Targets

	// For lost entries: the log that lost them, and what else it takes.
	Log     string
	Filters []string // caches whose bitmaps are to be dropped
	Left    []string // members that are to be dismissed
	Control bool     // the control record is to be compared with the ledger
	Spoilt  int64    // an epoch that is to end, since nobody remembers what it has lost
	Mends   []invalidation.Mark

	places  []*list.Element
	replays *replayQueue
}

// Reach tells what Redis could take now.
type Reach interface {
	Route(Route) bool
	Key(*Invalidation) bool
	RouteOf(*Invalidation) Route // by the slot map of today
}

// Due returns about n of the oldest invalidations that can be sent now. Lost ones come first.
func (o *Outbox) Due(n int, now clock.Time, reach Reach) (due Batch, found bool) {
	if due = o.dueReplays(n, now, reach); len(due.Mends) > 0 {
		return due, true
	}
	var places []*list.Element
	for route, queue := range o.queues {
		if reach.Route(route) {
			for place, taken := queue.Front(), 0; place != nil && taken < n; place, taken = place.Next(), taken+1 {
				places = append(places, place)
			}
		}
	}
	slices.SortFunc(places, func(a, b *list.Element) int { return cmp.Compare(parcelAt(a).order, parcelAt(b).order) })
	listed := map[name]bool{}
	for _, place := range places[:min(n, len(places))] {
		p := parcelAt(place)
		switch key := &o.owed[p.name].Invalidation; {
		case p.cache != "" && key.NotBefore >= now:
			continue
		case p.cache != "" && !reach.Key(key):
			if route := reach.RouteOf(key); route != p.route { // or it would hide those behind it
				p.sent = true
				o.queue(route, p.name)
				o.remove(place)
			}
			continue
		case p.cache == "" && !listed[p.name]:
			due.Targets = append(due.Targets, l2.Target(p.text))
		case p.cache != "":
			if !listed[p.name] {
				due.Keys = append(due.Keys, *key)
			}
			if len(due.Targets) > 0 {
				due.Later = append(due.Later, *key)
			}
		}
		listed[p.name], p.sent, due.places = true, true, append(due.places, place)
	}
	return due, len(due.places) > 0
}

// Delivered takes out a batch. What has been added since it was due stays.
func (o *Outbox) Delivered(b Batch) {
	for _, place := range b.places {
		o.remove(place)
	}
	o.strike(b.Mends)
	if b.replays != nil { // its own entry that says so is no sign of another's replay
		b.replays.due = 0
	}
}

// Failed lets others go before lost entries that could not be replayed.
func (o *Outbox) Failed(b Batch, now clock.Time) {
	if b.replays != nil {
		b.replays.due = now.Add(afterFailure)
	}
}
