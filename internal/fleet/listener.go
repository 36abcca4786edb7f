package fleet

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/trust"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// listener applies what the bus delivers.
type listener struct{ *Remote }

func (r listener) Subscribed() { r.masters.kick() }

func (r listener) Lost(err error) {
	if err = r.explain(err); !errors.Is(err, errNoEcho) { // that one may be this process's doing
		r.Store.Suspect()
	}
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
		r.heardWake(m)
	case invalidation.NewEpoch:
		r.heart.kick()
	case invalidation.Echo:
		r.heardEcho(m.Request, clock.Time(m.Number(0)*1000))
	case invalidation.Ack:
		r.acks.Heard(m.Request, m.Origin)
	default:
		r.Lost(fmt.Errorf("a message of unknown kind %q", m.Kind))
	}
}

func (r listener) heardWake(m *invalidation.Message) {
	switch m.Cache {
	case invalidation.LogNotice:
		tag, batch, err := m.Batch()
		if _, notATag := strconv.ParseUint(tag, 10, 20); err != nil || notATag != nil {
			r.Lost(errors.New("a malformed batch on the bus"))
			return
		}
		r.masters.of(l2.Place{Tag: tag}).step(trust.Heard{Batch: batch})
	case invalidation.MembersNotice:
		r.members.noticed.Store(true)
		r.heart.kick()
	default:
		if c := r.node.cache(m.Cache); c != nil {
			c.waiters.wake(m)
		}
	}
}

// apply gives L1 an entry of a log, however this instance has learnt of it.
func (r *Remote) apply(log string, e invalidation.Entry) {
	if e.Action() != invalidation.Changed {
		return
	}
	w, err := e.Write()
	if err != nil {
		r.node.Ledger.Doubt()
		return
	}
	if w.Origin == r.node.id && w.Checksum != 0 && len(w.Texts) > 0 {
		r.notePut(log, e.Mark, &w)
	}
	if c := r.node.cache(w.Cache); c != nil {
		r.keysChanged(c, &invalidation.Message{Origin: w.Origin, Items: w.Texts}, w.Lag)
	}
}

// heardKeys is for a strong write's request, and for a write of the last release, which logs nothing.
func (r listener) heardKeys(m *invalidation.Message) {
	if c := r.node.cache(m.Cache); c != nil && m.Origin != 0 {
		r.keysChanged(c, m, 0)
	}
	r.acknowledge(m)
}

func (r *Remote) keysChanged(c *Cache, m *invalidation.Message, lag time.Duration) {
	// The writer applies its own writes before they return; doing so again would undo a Set.
	for i := 0; m.Origin != r.node.id && i < len(m.Items); i++ {
		c.invalidateHere(m.Items[i], max(lag, c.ReplicaLag))
	}
	r.count(c, m, len(m.Items))
	c.waiters.wake(m)
}

func (r listener) heardVoid(m *invalidation.Message) {
	targets := targetsOf(m)
	if r.node.Ledger.Record(targets, l2.Stamp{Epoch: m.Number(1), Counter: m.Number(3)}, m.Number(2)) {
		r.acknowledge(m)
	} else { // the writer asks again, and by then the epoch is known
		r.heart.kick()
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
func (r *Remote) count(c *Cache, m *invalidation.Message, invalidations int) {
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
