package sim

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/tier"
)

// Faults in which Redis is well and an instance is slow. They make things late, and are no reason for a load.

// mostLag is the longest that they delay a message.
const mostLag = 400 * time.Millisecond

func starve(f *fleet, d dice, it *fault) {
	it.victim.link.Starve(redisTimeout/2 + d.upTo(redisTimeout))
	time.Sleep(f.faultTime(d, 6*time.Second))
	it.victim.link.Heal()
}

// narrowLink has the victim fill its link with a batch that takes longer than RedisTimeout, both ways.
func narrowLink(f *fleet, d dice, it *fault) {
	const bandwidth, bags, size = 10 << 20, 30, 60 << 10
	var loads atomic.Int64
	cache, err := tier.New(it.victim.client, tier.Config[int, string]{
		Name: "bag", L1Entries: 1, L1TTL: time.Minute, L2TTL: time.Minute,
		Load: func(context.Context, int) (string, error) {
			loads.Add(1)
			return strings.Repeat("x", size), nil
		},
	})
	if it.missed = err != nil; it.missed {
		return
	}
	defer func() { _ = cache.Close(context.Background()) }()
	keys := make([]int, bags)
	for i := range keys {
		keys[i] = int(it.began.at) + i
	}
	it.victim.link.Narrow(bandwidth + int(d.upTo(bandwidth)))
	defer it.victim.link.Heal()
	for range 2 {
		_, _ = cache.GetMany(f.playing, keys) // a failure is a load too few
	}
	it.reloads = int(loads.Load()) - bags
}

// checkBatches wants no load of what a narrow link has carried to Redis.
func (c *checker) checkBatches() {
	for _, f := range c.faults {
		alone := !slices.ContainsFunc(c.faults, func(other *fault) bool { return other != f && other.touches(f.began.at-settleTime, f.ended.at) })
		if f.reloads > 0 && alone {
			c.violate("A busy instance loads nothing", everyRow, f.began.at, f.span, "%v loaded %d bags again", f.victim, f.reloads)
		}
	}
}

// delayAt is how late a message may be that is sent at some time.
func (c *checker) delayAt(t time.Duration) time.Duration {
	if slices.ContainsFunc(c.faults, func(f *fault) bool { return f.harm == delays && f.touches(t-mostLag, t+busDelay) }) {
		return busDelay + 2*mostLag
	}
	return busDelay
}
