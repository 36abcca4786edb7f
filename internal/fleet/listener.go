package fleet

import (
	"fmt"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// listener applies what the bus delivers.
type listener struct{ *Node }

func (n listener) Subscribed() {
	n.link.thorough.Store(true)
	n.link.kick.Raise()
}

func (n listener) Lost(err error) {
	n.link.mu.Lock()
	defer n.link.mu.Unlock()
	if n.link.hearing {
		n.log.Debug("tier: messages may have been lost", "error", err)
	}
	n.loseHearing()
}

func (n listener) Received(m *invalidation.Message) {
	switch m.Kind {
	case invalidation.Keys:
		n.heardKeys(m)
	case invalidation.Void:
		n.heardVoid(m)
	case invalidation.Wake:
		if c := n.cache(m.Cache); c != nil {
			c.waiters.wake(m.Items)
		}
	case invalidation.NewEpoch:
		n.link.kick.Raise()
	case invalidation.Echo:
		n.heardEcho(m.Request, clock.Time(m.Number(0)*1000))
	case invalidation.Ack:
		n.roster.heardAck(m.Request, m.Origin)
	default:
		n.Lost(fmt.Errorf("a message of unknown kind %q", m.Kind))
	}
}

func (n listener) heardKeys(m *invalidation.Message) {
	n.Store.Heard(m.Origin, m.Number(0))
	if c := n.cache(m.Cache); c != nil {
		// The writer applies its own writes before they return; doing so again would undo a Set.
		if m.Origin != n.id {
			c.forget(m.Items...)
			c.countHeard(m)
		}
		c.waiters.wake(m.Items)
	}
	n.acknowledge(m)
}

func (n listener) heardVoid(m *invalidation.Message) {
	n.Store.Heard(m.Origin, m.Number(0))
	scopes := make([]l2.Scope, len(m.Items))
	for i, item := range m.Items {
		scopes[i] = l2.Scope(item)
	}
	recorded := n.Ledger.record(scopes, l2.Stamp{Epoch: m.Number(1), Counter: m.Number(3)}, m.Number(2))
	for _, scope := range scopes {
		if name, ok := scope.Cache(); ok {
			if c := n.cache(name); c != nil {
				c.waiters.wakeAll()
				c.countHeard(m)
			}
		}
	}
	if !recorded { // the writer asks again, and by then the epoch is known
		n.link.kick.Raise()
		return
	}
	n.acknowledge(m)
}
