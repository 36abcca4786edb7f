package l2

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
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
	h := &history{key: key, own: int(self % lanes)}
	h.latest.Store(int32(h.own))
	return h
}

// Heard notes the count that a writer's message carried.
func (s *Store) Heard(writer uint64, count int64) {
	if s.history == nil || count == 0 {
		return
	}
	lane := writer % lanes
	known := &s.history.known[lane]
	for old := known.Load(); old < count && !known.CompareAndSwap(old, count); {
		old = known.Load()
	}
	s.history.latest.Store(int32(lane))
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

// announcing builds a call to a script that uses lua/announce.lua.
func (s *Store) announcing(sc *script, key string, message []byte, args ...any) *call {
	keys, lane, known := []string{key}, 0, int64(0)
	if h := s.history; h != nil {
		keys, lane, known = append(keys, h.key), h.own, h.known[h.own].Load()
	}
	return sc.call(keys, append([]any{s.channel, message, lane, known}, args...)...)
}

// write runs calls built by announcing.
func (s *Store) write(ctx context.Context, calls ...*call) error {
	if err := s.pipe.do(ctx, calls...); err != nil {
		return err
	}
	for _, c := range calls {
		s.Heard(s.self, c.reply().int(0))
	}
	return nil
}
