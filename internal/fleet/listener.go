package fleet

import (
	"fmt"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// listener applies what the bus delivers.
type listener struct{ *Remote }

func (r listener) Subscribed() { r.link.checkThoroughly() }

func (r listener) Lost(err error) {
	err = r.explain(err)
	r.link.mu.Lock()
	defer r.link.mu.Unlock()
	if r.link.hearing.Hears() {
		r.node.Log.Debug("tier: messages may have been lost", "error", err)
	}
	r.loseHearing()
}

func (r listener) Received(m *invalidation.Message) {
	switch m.Kind {
	case invalidation.Keys:
		r.heardKeys(m)
	case invalidation.Void:
		r.heardVoid(m)
	case invalidation.Wake:
		if c := r.node.cache(m.Cache); c != nil {
			c.waiters.wake(m)
		}
	case invalidation.NewEpoch:
		r.link.pulse.kick.Raise()
	case invalidation.Echo:
		r.heardEcho(m.Request, clock.Time(m.Number(0)*1000))
	case invalidation.Ack:
		r.acks.Heard(m.Request, m.Origin)
	default:
		r.Lost(fmt.Errorf("a message of unknown kind %q", m.Kind))
	}
}

// note keeps what is needed should Redis lose a write. An own one is news only if its reply has not come.
func (r listener) note(m *invalidation.Message) {
	if m.Request == 0 && (m.Origin != r.node.id || m.Number(0) > r.Store.Count(l2.LaneOf(m.Origin))) {
		r.remember(m)
	}
	r.Store.Heard(m.Origin, m.Number(0))
}

func (r listener) heardKeys(m *invalidation.Message) {
	r.note(m)
	if c := r.node.cache(m.Cache); c != nil {
		// The writer applies its own writes before they return; doing so again would undo a Set.
		for i := 0; m.Origin != r.node.id && i < len(m.Items); i++ {
			c.invalidateHere(m.Items[i], c.ReplicaLag)
		}
		r.count(c, m, len(m.Items))
		c.waiters.wake(m)
	}
	r.acknowledge(m)
}

func (r listener) heardVoid(m *invalidation.Message) {
	r.note(m)
	targets := targetsOf(m)
	if r.node.Ledger.Record(targets, l2.Stamp{Epoch: m.Number(1), Counter: m.Number(3)}, m.Number(2)) {
		r.acknowledge(m)
	} else { // the writer asks again, and by then the epoch is known
		r.link.pulse.kick.Raise()
	}
	for _, target := range targets {
		if name, ok := target.Cache(); ok {
			r.count(r.node.cache(name), m, 1)
		}
	}
}

func targetsOf(m *invalidation.Message) []l2.Target {
	targets := make([]l2.Target, len(m.Items))
	for i, item := range m.Items {
		targets[i] = l2.Target(item)
	}
	return targets
}

// count leaves out own messages, and the repeats that ask for an acknowledgement.
func (r listener) count(c *Cache, m *invalidation.Message, invalidations int) {
	if c != nil && m.Origin != r.node.id && m.Request == 0 {
		c.Heard.Add(uint64(invalidations))
	}
}

func (r listener) acknowledge(m *invalidation.Message) {
	if m.Request != 0 && m.Origin != r.node.id && r.membership.Wanted() {
		ack := invalidation.Message{Kind: invalidation.Ack, Origin: r.node.id, Request: m.Request}
		r.Store.Tell(m.Origin, ack.Encode())
	}
}
