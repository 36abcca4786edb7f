package fleet

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Polling is the backstop for a wake-up that is lost, and all there is while the bus is not heard.
const (
	pollEvery     = 250 * time.Millisecond
	deafPollEvery = 25 * time.Millisecond
)

// waiters are those who wait for another's lease or lock on a key.
type waiters struct {
	mu    sync.Mutex
	byKey map[string][]Signal
}

// Watch hears of keys being freed or written.
type Watch struct {
	cache  *Cache
	texts  []string
	signal Signal
}

// Watch starts listening. It must come before the command that finds the keys taken.
func (c *Cache) Watch(texts ...string) Watch {
	w, signal := &c.waiters, NewSignal()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byKey == nil {
		w.byKey = map[string][]Signal{}
	}
	for _, text := range texts {
		w.byKey[text] = append(w.byKey[text], signal)
	}
	return Watch{c, texts, signal}
}

// Wait returns true when it is worth asking again, at the latest once the holder's term has run out,
// and false when ctx ends.
func (w Watch) Wait(ctx context.Context, term time.Duration) bool {
	poll := pollEvery
	if w.cache.node.Ledger.Mode() != Healthy {
		poll = deafPollEvery
	}
	return w.signal.Wait(ctx, min(poll, term+time.Millisecond))
}

// Stop ends the watch.
func (w Watch) Stop() {
	all := &w.cache.waiters
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, text := range w.texts {
		if rest := slices.DeleteFunc(all.byKey[text], func(s Signal) bool { return s == w.signal }); len(rest) > 0 {
			all.byKey[text] = rest
		} else {
			delete(all.byKey, text)
		}
	}
}

func (w *waiters) wake(texts []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, text := range texts {
		for _, signal := range w.byKey[text] {
			signal.Raise()
		}
	}
}

func (w *waiters) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, signals := range w.byKey {
		for _, signal := range signals {
			signal.Raise()
		}
	}
}
