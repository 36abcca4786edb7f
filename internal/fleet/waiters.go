package fleet

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/invalidation"
)

// Polling is the backstop for a wake-up that is lost, and all there is while the bus is not heard.
const (
	pollEvery     = 250 * time.Millisecond
	deafPollEvery = 25 * time.Millisecond
)

const loadFailed = 1

// failuresKept is how many failed loads are remembered for a waiter whose reply is still on its way.
const failuresKept = 128

// waiters are those who wait for another's lease or lock on a key.
type waiters struct {
	count atomic.Uint64 // of the wake-ups so far

	mu     sync.Mutex
	byKey  map[string][]*WakeUps
	lastAt [64]uint64   // the count at the last one for any key with that hash
	failed []failedLoad // the latest, oldest first
}

type failedLoad struct {
	text            string
	instance, count uint64
}

// WakeUps tells of keys being freed or written.
type WakeUps struct {
	cache  *Cache
	texts  []string
	signal tasks.Signal
	failed map[string][]uint64 // under waiters.mu: the instances whose loads of each key have failed
}

// WakeUps starts listening. It must come before the command that finds the keys taken.
func (c *Cache) WakeUps(texts ...string) *WakeUps {
	c.waiters.mu.Lock()
	defer c.waiters.mu.Unlock()
	return c.listen(texts)
}

// listen is called with waiters.mu held.
func (c *Cache) listen(texts []string) *WakeUps {
	all, w := &c.waiters, &WakeUps{cache: c, texts: texts, signal: tasks.NewSignal()}
	if all.byKey == nil {
		all.byKey = map[string][]*WakeUps{}
	}
	for _, text := range texts {
		all.byKey[text] = append(all.byKey[text], w)
	}
	return w
}

// WakeCount is a moment for WakeUpsSince.
func (c *Cache) WakeCount() uint64 { return c.waiters.count.Load() }

// WakeUpsSince is WakeUps for one who has asked for the keys first, and had taken the WakeCount before that.
func (c *Cache) WakeUpsSince(count uint64, texts []string) *WakeUps {
	all := &c.waiters
	all.mu.Lock()
	defer all.mu.Unlock()
	w := c.listen(texts)
	for _, load := range slices.Backward(all.failed) {
		waitedFor := load.count > count && load.instance != c.node.id && slices.Contains(all.byKey[load.text], w)
		if waitedFor && w.failed[load.text] == nil { // two would end the wait before it has asked whether a third succeeded
			w.noteFailure(load)
		}
	}
	if slices.ContainsFunc(texts, func(text string) bool { return *all.last(text) > count }) {
		w.signal.Raise()
	}
	return w
}

func (all *waiters) last(text string) *uint64 {
	return &all.lastAt[xxh3.HashString(text)%uint64(len(all.lastAt))]
}

// WakeMessage tells those who wait for a key to try again.
func (c *Cache) WakeMessage(text string) []byte { return c.message(invalidation.Wake, text).Encode() }

// FailureMessage is WakeMessage after a load that failed. Earlier releases ignore its number.
func (c *Cache) FailureMessage(text string) []byte {
	m := c.message(invalidation.Wake, text)
	m.Numbers = []int64{loadFailed}
	return m.Encode()
}

// Failures lists the instance of each load of the key that has failed during the wakeUps.
func (w *WakeUps) Failures(text string) []uint64 {
	w.cache.waiters.mu.Lock()
	defer w.cache.waiters.mu.Unlock()
	return w.failed[text]
}

func (w *WakeUps) noteFailure(load failedLoad) {
	if w.failed == nil {
		w.failed = map[string][]uint64{}
	}
	w.failed[load.text] = append(w.failed[load.text], load.instance)
}

// Wait returns true when it is worth asking again, at the latest once the holder's term has run out,
// and false when ctx ends.
func (w *WakeUps) Wait(ctx context.Context, term time.Duration) bool {
	poll := pollEvery
	if w.cache.node.Ledger.Mode() != health.Healthy {
		poll = deafPollEvery
	}
	return w.signal.Wait(ctx, min(poll, term+time.Millisecond))
}

// Stop ends the wakeUps, which may be nil.
func (w *WakeUps) Stop() {
	if w == nil {
		return
	}
	all := &w.cache.waiters
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, text := range w.texts {
		if all.byKey[text] = slices.DeleteFunc(all.byKey[text], func(other *WakeUps) bool { return other == w }); len(all.byKey[text]) == 0 {
			delete(all.byKey, text)
		}
	}
}

func (all *waiters) wake(m *invalidation.Message) {
	all.mu.Lock()
	defer all.mu.Unlock()
	count := all.count.Add(1)
	for _, text := range m.Items {
		*all.last(text) = count
		if m.Kind == invalidation.Wake && m.Number(0) == loadFailed {
			all.noteFailure(failedLoad{text, m.Origin, count})
		}
		for _, w := range all.byKey[text] {
			w.signal.Raise()
		}
	}
}

func (all *waiters) noteFailure(load failedLoad) {
	all.failed = append(all.failed[max(0, len(all.failed)+1-failuresKept):], load)
	for _, w := range all.byKey[load.text] {
		w.noteFailure(load)
	}
}

func (all *waiters) wakeAll() {
	all.mu.Lock()
	defer all.mu.Unlock()
	count := all.count.Add(1)
	for i := range all.lastAt {
		all.lastAt[i] = count
	}
	for _, watches := range all.byKey {
		for _, w := range watches {
			w.signal.Raise()
		}
	}
}
