package tier

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

const (
	// takeoverTime is what a waiter allows, beyond the holder's LoadTimeout, for a dead holder's lease.
	takeoverTime = 3 * time.Second
	// shortRest is the rest after a failed refresh that is better waited out than given up on.
	shortRest = retryEvery / 4
)

var (
	errHeldTooLong = fmt.Errorf("tier: another load or an Update held the key past LoadTimeout: %w", context.DeadlineExceeded)
	errResting     = errors.New("tier: the refresh failed a moment ago")
)

// obtain lands flights for which Redis had nothing of use.
func (c *Cache[K, V]) obtain(j job, flights []*flight[K, V]) {
	flights = c.applyFilter(j, flights)
	if len(flights) > 1 && c.cfg.LoadMany == nil {
		for _, f := range flights {
			c.tasks.spawn(func() { c.contend(j, []*flight[K, V]{f}) })
		}
		return
	}
	c.contend(j, flights)
}

// contend asks for each key's lease until it is granted or the holder has filled the key. Leases are
// never held while waiting for others, so overlapping batches cannot deadlock.
func (c *Cache[K, V]) contend(j job, flights []*flight[K, V]) {
	if flights = c.setAsideTroubled(j, flights); len(flights) == 0 {
		return
	}
	watch := c.fleet.Watch(textsOf(flights)...)
	defer watch.Stop()
	for giveUp := clock.Now().Add(c.cfg.LoadTimeout + takeoverTime); ; {
		var pause time.Duration
		flights, pause = c.claim(j, flights)
		switch flights = c.setAsideTroubled(j, flights); {
		case len(flights) == 0:
			return
		case clock.Now() > giveUp:
			failAll(flights, errHeldTooLong)
			return
		case pause > 0 && !watch.Wait(j.waiting, pause):
			failAll(flights, ErrClosed)
			return
		}
	}
}

// setAsideTroubled sends the flights that cannot use Redis on without it, and returns the others.
func (c *Cache[K, V]) setAsideTroubled(j job, flights []*flight[K, V]) (sound []*flight[K, V]) {
	var troubled []*flight[K, V]
	synced, syncErr := false, error(nil)
	for _, f := range flights {
		if errors.Is(f.trouble, l2.ErrBehind) {
			if !synced {
				synced, syncErr = true, c.node.Sync(c.life)
			}
			f.trouble = syncErr
		}
		if f.trouble != nil {
			troubled = append(troubled, f)
		} else {
			sound = append(sound, f)
		}
	}
	if len(troubled) > 0 {
		c.tasks.spawn(func() { c.loadAlone(j, troubled) })
	}
	return sound
}

// claim asks once. It returns the flights that must ask again, and the longest to wait before that.
func (c *Cache[K, V]) claim(j job, flights []*flight[K, V]) (again []*flight[K, V], pause time.Duration) {
	// Background work takes its turn before its leases, so that no caller waits behind its queue.
	var t turn
	if j.purpose != forCaller {
		if t = c.awaitTurn(j); t.err != nil {
			failAll(flights, t.err)
			return nil, 0
		}
	}
	terms := c.fleet.Terms()
	terms.Background = j.purpose != forCaller
	claims := make([]l2.Claim, len(flights))
	for i, f := range flights {
		claims[i] = l2.Claim{Key: c.fleet.Key(f.text), Seen: f.seen, QueuedOn: f.queuedOn, Wake: c.fleet.WakeMessage(f.text)}
	}
	began := clock.Now()
	grants, err := c.node.Store.Acquire(c.life, terms, claims)
	if err != nil {
		t.giveBack()
		for _, f := range flights {
			f.trouble = err
		}
		return flights, 0
	}

	var granted, changed []*flight[K, V]
	pause = takeoverTime
	for i, f := range flights {
		switch g := &grants[i]; {
		case g.Verdict == l2.Granted:
			if f.lease, f.began = g.Lease, began; g.Left > 0 {
				f.marker = clock.Now().Add(g.Left)
			}
			granted = append(granted, f)
		case g.Verdict == l2.Changed:
			if f.seen, f.queuedOn = g.Entry, ""; g.Behind {
				f.trouble = l2.ErrBehind
			}
			changed = append(changed, f)
		case g.Verdict == l2.Resting && g.Left > shortRest, j.purpose == forWarm:
			f.land(answer[V]{err: errResting})
		default:
			if g.Verdict == l2.Locked && j.purpose == forCaller {
				f.queuedOn = g.Lock
			}
			again, pause = append(again, f), min(pause, max(g.Left, time.Microsecond))
		}
	}
	switch len(granted) {
	case 0:
		t.giveBack()
	case len(flights):
		c.loadLeased(j, t, terms.Stamp, granted)
	default:
		c.tasks.spawn(func() { c.loadLeased(j, t, terms.Stamp, granted) })
	}
	if unusable := c.answerFromSeen(j.values, changed); len(unusable) > 0 {
		return append(again, unusable...), 0
	}
	return again, pause
}

func textsOf[K comparable, V any](flights []*flight[K, V]) []string {
	texts := make([]string, len(flights))
	for i, f := range flights {
		texts[i] = f.text
	}
	return texts
}
