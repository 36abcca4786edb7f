package l2

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation"
)

// ErrBehind means that an entry was read but must not be used before another Beat: Redis has lost
// writes, or has begun an epoch that this instance has not adopted.
var ErrBehind = errors.New("the Redis server and this instance disagree about past writes")

const lanes = 4096

// history detects a Redis that has gone back in time. Every write adds one to its writer's lane of a
// hash and publishes the sum, so every instance knows a floor for each lane. One shared counter would
// not do: new writes would soon cover up the loss.
type history struct {
	key    string
	own    int
	known  [lanes]atomic.Int64
	latest atomic.Int32 // the lane last heard of
	epoch  atomic.Int64
}

func newHistory(key string, self uint64) *history {
	h := &history{key: key, own: LaneOf(self)}
	h.latest.Store(int32(h.own))
	return h
}

// LaneOf is the lane in which an instance's writes are counted.
func LaneOf(writer uint64) int { return int(writer % lanes) }

// Heard notes the count that a writer's message carried.
func (t *transport) Heard(writer uint64, count int64) {
	if t.history == nil || count == 0 {
		return
	}
	lane := LaneOf(writer)
	known := &t.history.known[lane]
	for old := known.Load(); old < count && !known.CompareAndSwap(old, count); {
		old = known.Load()
	}
	t.history.latest.Store(int32(lane))
}

// Adopt says that entries are now judged by this epoch.
func (s *Store) Adopt(epoch int64) {
	if s.history != nil {
		s.history.epoch.Store(epoch)
	}
}

// queueCheck has a round trip prove, at no extra wait, that the server has the last writes known here.
func (h *history) queueCheck(ctx context.Context, batch redis.Pipeliner) (verify func() error) {
	latest := int(h.latest.Load())
	own, heard := h.known[h.own].Load(), h.known[latest].Load()
	found := batch.HMGet(ctx, h.key, "epoch", strconv.Itoa(h.own), strconv.Itoa(latest))
	return func() error {
		if r := reply(found.Val()); r.int(0) > h.epoch.Load() || r.int(1) < own || r.int(2) < heard {
			return ErrBehind
		}
		return nil
	}
}

// appendMarks adds lanes and their counts: all that are known, or only the last ones.
func (h *history) appendMarks(args []any, all bool) []any {
	mark := func(lane int) {
		if count := h.known[lane].Load(); count > 0 {
			args = append(args, lane, count)
		}
	}
	if !all {
		mark(h.own)
		mark(int(h.latest.Load()))
		return args
	}
	for lane := range lanes {
		mark(lane)
	}
	return args
}

// publishing builds a call to a script that uses lua/publish.lua, which has the history as KEYS[2].
func (s *Store) publishing(sc *script, written []string, message []byte, args ...any) *call {
	keys, more, lane, known := []string{written[0]}, written[1:], 0, int64(0)
	if h := s.history; h != nil {
		keys, lane, known = append(keys, h.key), h.own, h.known[h.own].Load()
	}
	c := sc.call(append(keys, more...), append([]any{s.channel, message, lane, known}, args...)...)
	c.message = message
	return c
}

// published notes such a call's success. The write is made known before its count, so that whoever
// finds the count missing from Redis can look the write up.
func (t *transport) published(c *call) {
	r := c.reply()
	if (c.script == lockScript && r.int(2) > 0) || (c.script == recordScript && r.int(1) == 0) ||
		(c.script == putScript && PutOutcome(r.int(1)) != Stored) {
		return // it was turned away, and published nothing
	}
	if m, err := invalidation.Decode(string(c.message)); err == nil && t.cfg.Published != nil {
		m.Numbers = append([]int64{r.int(0)}, c.trailer...)
		t.cfg.Published(&m)
	}
	t.Heard(t.cfg.Self, r.int(0))
}
