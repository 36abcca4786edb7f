package fleet

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

// tailSpan is how many numbers an instance remembers of all logs together, which takes about 8 MB.
const tailSpan = 65_536

// masters are the logs that this instance follows: one, unless Redis is a Cluster. Each is checked on its own,
// so that a master which is down costs only its slots.
type masters struct {
	remote *Remote
	life   context.Context
	list   atomic.Pointer[[]*master] // replaced, never changed

	mu    sync.Mutex
	stops map[*master]context.CancelFunc
}

func (ms *masters) all() []*master { return *ms.list.Load() }

func (ms *masters) find(tag string) *master {
	for _, m := range ms.all() {
		if m.tag == tag {
			return m
		}
	}
	return nil
}

// of returns the master that has a log, and begins to follow one that is new.
func (ms *masters) of(place l2.Place) *master {
	if m := ms.find(place.Tag); m != nil {
		return m
	}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m := ms.find(place.Tag)
	if m != nil {
		return m
	}
	m = &master{remote: ms.remote, tag: place.Tag, place: place, pulse: newPulse(), checkAt: clock.Never}
	m.alarm = clock.NewAlarm(m.wake)
	ms.list.Store(new(append(slices.Clip(ms.all()), m)))
	ctx, stop := context.WithCancel(ms.life)
	ms.stops[m] = stop
	if ctx.Err() != nil { // Close may be waiting for the loops
		m.pulse.end()
		return m
	}
	ms.remote.loops.Go(func() {
		defer m.alarm.Stop()
		m.pulse.run(ctx, m.check)
	})
	return m
}

// retire stops following a log that is gone.
func (ms *masters) retire(m *master) {
	ms.follow()
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if len(ms.all()) > 1 {
		ms.list.Store(new(slices.DeleteFunc(slices.Clone(ms.all()), func(other *master) bool { return other == m })))
		ms.stops[m]()
		delete(ms.stops, m)
	}
}

// stop ends every loop, and lets none begin.
func (ms *masters) stop(endLife context.CancelFunc) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	endLife()
}

// follow takes in the client's slot map.
func (ms *masters) follow() {
	for _, home := range ms.remote.Store.Homes() {
		if m := ms.of(home); m.state().Place != home {
			m.pulse.kick.Raise()
		}
	}
}

// at returns the logs on one server, beginning with its own. It is l2.Config.Logs.
func (ms *masters) at(addr, home string) []l2.Log {
	logs := []l2.Log{ms.of(l2.Place{Tag: home, Addr: addr, Home: true})}
	for _, m := range ms.all() {
		if m.tag != home && m.state().Addr == addr {
			logs = append(logs, m)
		}
	}
	return logs
}

// holding returns the master of a Redis key, or nil if that has no log.
func (ms *masters) holding(key string) *master {
	if home := ms.remote.Store.HomeOf(key); home.Tag != "" {
		return ms.of(home)
	}
	return nil
}

// suspect is told of each round trip that failed.
func (ms *masters) suspect(addr string) {
	for _, m := range ms.all() {
		if m.state().Addr == addr {
			m.suspect()
		}
	}
}

func (ms *masters) kick() {
	for _, m := range ms.all() {
		m.pulse.kick.Raise()
	}
}

// firstUp returns a master that is in use, other than the one at an address, or nil.
func (ms *masters) firstUp(except string) *master {
	for _, m := range ms.all() {
		if s := m.state(); s.Up() && s.Home && s.Addr != except {
			return m
		}
	}
	return nil
}

// down lists the addresses of a Cluster's masters whose breakers are open.
func (ms *masters) down() (addrs []string) {
	for _, m := range ms.all() {
		if s := m.state(); s.Cause() != nil && s.Addr != "" {
			addrs = append(addrs, s.Addr)
		}
	}
	slices.Sort(addrs)
	return slices.Compact(addrs)
}

// awaitOthers lets the masters come back together after an outage, unless one takes long.
func (ms *masters) awaitOthers(ctx context.Context, first *master) {
	ctx, cancel := context.WithTimeout(ctx, beatEvery)
	defer cancel()
	var checks sync.WaitGroup
	for _, m := range ms.all() {
		if s := m.state(); m != first && !s.Up() {
			checks.Go(func() { _ = m.pulse.await(ctx) })
		}
	}
	checks.Wait()
}

// AwaitCheck waits until the logs on a Redis key's server have been examined again.
func (r *Remote) AwaitCheck(ctx context.Context, key string) (err error) {
	home := r.Store.HomeOf(key)
	if home.Tag == "" {
		return l2.ErrBehind
	}
	for _, log := range r.masters.at(home.Addr, home.Tag) {
		if m := r.masters.find(log.Tag()); m != nil && err == nil {
			err = m.awaitVerdict(ctx)
		}
	}
	return err
}

// awaitVerdict waits for a check, and for those that follow at once to find where a loss begins.
func (m *master) awaitVerdict(ctx context.Context) error {
	const mostChecks = 10
	for checks := 1; ; checks++ {
		err := m.pulse.await(ctx)
		m.mu.Lock()
		auditing := m.tail.Auditing()
		m.mu.Unlock()
		if err != nil || !auditing || checks == mostChecks {
			return err
		}
	}
}

// subscriber subscribes on a master that is up, if the channel's own is not.
type subscriber struct {
	redis.UniversalClient
	masters *masters
}

func (s subscriber) Subscribe(ctx context.Context, channels ...string) *redis.PubSub {
	store := s.masters.remote.Store
	if own := store.MasterOf(store.Channel()); slices.Contains(s.masters.down(), own) {
		if other := s.masters.firstUp(own); other != nil {
			return store.SubscribeAt(ctx, other.tag, channels...)
		}
	}
	return s.UniversalClient.Subscribe(ctx, channels...)
}
