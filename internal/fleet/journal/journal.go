// Package journal remembers the latest invalidations that this instance has made or heard, so that it
// can give Redis back the ones that Redis loses.
package journal

import (
	"maps"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

const (
	// Limit is about how much memory a Journal takes at most: some 65,000 writes of one short key.
	Limit = 8 << 20

	writeOverhead, keyOverhead = 112, 24
)

// Write is one message. One that names no key only accounts for its Count.
type Write struct {
	At    clock.Time // when this instance knew that Redis had it
	Lane  int
	Count int64 // its number in the lane; 0 on a cluster
	// Uncounted says that Redis gave it no number, and that it came before the write numbered Count.
	Uncounted bool
	Cache     string
	Texts     []string
	Spare     l2.Spare // set for a NoLoader cache, which is never cleared
}

func (w *Write) size() int {
	size := writeOverhead
	for _, text := range w.Texts {
		size += keyOverhead + len(text)
	}
	return size
}

// Journal is safe for concurrent use. The zero Journal is empty.
type Journal struct {
	mu        sync.Mutex
	writes    []Write
	size      int
	last      map[int]int64       // by lane: the count last added
	forgotten map[laneCache]Write // the newest, without its keys
	gaps      map[int]gap         // by lane
}

// gap is what a lane's forgotten writes have skipped. No Clear of their caches makes up for that.
type gap struct {
	highest int64 // of the forgotten counts
	missing int64 // counts below it that never came
	last    int64 // none of those is higher
}

// after takes in one more forgotten count. An instance's own writes may come out of order.
func (g gap) after(count int64) gap {
	switch {
	case count > g.highest+1:
		g.missing, g.last = g.missing+count-g.highest-1, count-1
	case count <= g.last && g.missing > 0:
		g.missing--
	}
	g.highest = max(g.highest, count)
	return g
}

type laneCache struct {
	lane  int
	cache string
}

// Add remembers a write, and forgets the oldest ones past Limit.
func (j *Journal) Add(w Write) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.last == nil {
		j.last, j.forgotten, j.gaps = map[int]int64{}, map[laneCache]Write{}, map[int]gap{}
	}
	if w.Count != 0 && !w.Uncounted {
		if j.last[w.Lane] == w.Count { // an own write is both confirmed and heard
			return
		}
		j.last[w.Lane] = w.Count
	}
	j.writes, j.size = append(j.writes, w), j.size+w.size()
	for j.size > Limit {
		oldest := &j.writes[0]
		key := laneCache{oldest.Lane, oldest.Cache}
		if oldest.Spare.Since != 0 {
			key.cache = ""
		}
		j.forgotten[key] = Write{At: oldest.At, Count: max(oldest.Count, j.forgotten[key].Count)}
		if oldest.Count != 0 && !oldest.Uncounted {
			j.gaps[oldest.Lane] = j.gaps[oldest.Lane].after(oldest.Count)
		}
		j.size -= oldest.size()
		*oldest, j.writes = Write{}, j.writes[1:]
	}
}

// Key is one key of one cache.
type Key struct{ Cache, Text string }

// Plan is what makes up for a loss.
type Plan struct {
	Keys   []Key            // to invalidate again
	Spares map[Key]l2.Spare // of the last write of each, if it has one
	Caches []string         // to clear, because some of their lost writes have been forgotten
	// Unheard says that some lost writes never reached this instance, so only a new epoch is sure to do.
	Unheard bool
}

// Since plans for the loss of any write that became known from a time on.
func (j *Journal) Since(from clock.Time) Plan {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.plan(func(_ int, w *Write) bool { return w.At >= from })
}

// Remembered plans for the loss of every write that is remembered, and of no other.
func (j *Journal) Remembered() Plan {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.plan(func(_ int, w *Write) bool { return len(w.Texts) > 0 })
}

// Lacking plans for the loss of the last writes of some lanes.
func (j *Journal) Lacking(lanes map[int]l2.Shortfall) Plan {
	j.mu.Lock()
	defer j.mu.Unlock()
	lost := func(lane int, w *Write) bool {
		short, ok := lanes[lane]
		return ok && w.Count > short.Has
	}
	plan := j.plan(lost)

	// A lane is whole if every count is there, from the last one that Redis has or that was forgotten.
	from, counts := map[int]int64{}, map[int]map[int64]bool{}
	for lane, short := range lanes {
		from[lane], counts[lane] = short.Has, map[int64]bool{}
	}
	for key, w := range j.forgotten {
		from[key.lane] = max(from[key.lane], w.Count)
	}
	gaps := maps.Clone(j.gaps)
	for i := range j.writes {
		switch w := &j.writes[i]; {
		case w.Uncounted || w.Count == 0:
		case w.Count <= gaps[w.Lane].last: // it came after one that has been forgotten
			gaps[w.Lane] = gaps[w.Lane].after(w.Count)
		case lost(w.Lane, w) && w.Count > from[w.Lane] && w.Count <= lanes[w.Lane].Known:
			counts[w.Lane][w.Count] = true
		}
	}
	for lane, short := range lanes {
		skipped := gaps[lane].missing > 0 && gaps[lane].last > short.Has
		plan.Unheard = plan.Unheard || skipped || int64(len(counts[lane])) < short.Known-from[lane]
	}
	return plan
}

func (j *Journal) plan(lost func(lane int, w *Write) bool) (plan Plan) {
	cleared, listed := map[string]bool{}, map[Key]bool{}
	plan.Spares = map[Key]l2.Spare{}
	for key, w := range j.forgotten {
		if key.cache != "" && lost(key.lane, &w) {
			cleared[key.cache] = true
		}
	}
	for i := range j.writes {
		if w := &j.writes[i]; lost(w.Lane, w) && !cleared[w.Cache] {
			for _, text := range w.Texts {
				key := Key{w.Cache, text}
				if !listed[key] {
					plan.Keys, listed[key] = append(plan.Keys, key), true
				}
				if w.Spare.Since != 0 {
					plan.Spares[key] = w.Spare
				}
			}
		}
	}
	plan.Caches = slices.Sorted(maps.Keys(cleared))
	return plan
}
