package fleet

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/backlog"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/l2"
)

// master is whichever server has a shard. The shard stays the same across a failover.
type master struct {
	remote *Remote
	pulse  *pulse
	stop   context.CancelFunc

	mu      sync.Mutex
	server  l2.Master
	breaker health.Breaker
	outage  Outage

	// Only its checks use these.
	checked   string     // the address that last answered
	watermark clock.Time // the last one left there
	troubled  bool       // a check has failed since
	owedSince clock.Time // writes known from then on are to be replayed; Never if none
}

// masterState is a master at one moment. Before its first check it is neither up nor open.
type masterState struct {
	l2.Master
	up, open bool
	outage   Outage
}

func (m *master) state() masterState {
	m.mu.Lock()
	defer m.mu.Unlock()
	return masterState{m.server, m.breaker.Up(), m.breaker.Cause() != nil, m.outage}
}

func (m *master) moveTo(server l2.Master) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if server.Addr != m.server.Addr {
		m.pulse.kick.Raise()
	}
	m.server = server
}

// suspect is told of each round trip that failed.
func (m *master) suspect() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.breaker.Suspect()
	m.pulse.kick.Raise()
}

// check decides how far the master is trusted.
func (m *master) check(ctx context.Context) error {
	r := m.remote
	m.mu.Lock()
	m.breaker.BeginBeat()
	server := m.server
	m.mu.Unlock()

	err := m.probe(ctx, server)
	if err == nil && m.owedSince != clock.Never {
		r.Store.SetTrust(server.Addr, l2.Distrusted)
		err = m.replay(ctx, server)
	}
	if ctx.Err() != nil {
		return l2.ErrDown
	}
	m.mu.Lock()
	transition, trust := m.breaker.EndBeat(err), l2.Trusted
	if m.outage = m.outage.after(transition); m.breaker.Cause() != nil {
		trust = l2.Suspended
	} else if err != nil {
		trust = l2.Distrusted
	}
	m.mu.Unlock()
	r.Store.SetTrust(server.Addr, trust)
	r.noteMaster(server.Addr, transition, err)
	return err
}

// probe reads the master's watermark, which tells from when it may have lost writes, and leaves the next.
func (m *master) probe(ctx context.Context, server l2.Master) error {
	replaced := m.checked != "" && (m.troubled || m.checked != server.Addr)
	next := clock.Now()
	if replaced { // if this reply were lost, so would be the only evidence
		next = 0
	}
	found, err := m.remote.Store.Watermark(ctx, server, next)
	if m.troubled = err != nil; m.troubled {
		return err
	}
	switch {
	case replaced, found != 0 && found < m.watermark:
		m.owedSince = min(m.owedSince, found)
	case found == 0 && m.watermark != 0: // evicted, or the slot is elsewhere
		m.remote.link.checkThoroughly()
	}
	m.checked, m.watermark = server.Addr, cmp.Or(next, found)
	return nil
}

// replay invalidates again the master's keys that were written since owedSince.
func (m *master) replay(ctx context.Context, server l2.Master) error {
	r := m.remote
	if server.Addr == r.Store.MasterOf(r.Store.ControlKey()) {
		r.controlDoubted.Store(true)
		r.link.pulse.kick.Raise()
	}
	plan := r.journal.Since(m.owedSince)
	if m.owedSince == 0 { // with no watermark at all it has most likely come back empty
		plan = r.journal.Remembered()
	}
	for written := range slices.Chunk(r.toReplay(plan), Batch) {
		if err := r.Store.AddTo(ctx, server, filteredByCache(written)); err != nil { // it may hold any key's filter
			return err
		}
		own := slices.DeleteFunc(written, func(key backlog.Invalidation) bool {
			return r.Store.MasterOf(r.Store.Key(key.Cache, key.Text)) != server.Addr
		})
		for i := range own {
			own[i].Filtered = false
		}
		if err := r.resend(ctx, own, nil); err != nil {
			return err
		}
	}
	if targets := r.widen(plan); len(targets) > 0 {
		r.postpone(nil, targets)
		r.node.Ledger.VoidHere(targets)
	}
	m.owedSince = clock.Never
	m.pulse.kick.Raise() // to leave a watermark
	return nil
}
