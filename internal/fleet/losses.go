package fleet

import (
	"time"

	"github.com/tiercache/tiercache/internal/chance"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/outbox"
	"github.com/tiercache/tiercache/internal/fleet/trust"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// From the entries that a log has lost to what the outbox is to do about them.

const mostJitter = 500 * time.Millisecond

// Losses changes whenever Redis is found to have lost entries. A read that spans a change may have missed both
// the check of Pending and that of the log.
func (r *Remote) Losses() uint64 { return r.losses.Load() }

// noteLosses runs under the master's lock.
func (r *Remote) noteLosses(log string, do *trust.Effects) (lost []outbox.Lost) {
	if len(do.Lost)+len(do.Mended)+len(do.Found) == 0 {
		return nil
	}
	for _, e := range do.Lost {
		lost = append(lost, r.remedy(e, do.Claimed))
	}
	jitter := time.Duration(chance.Draw.Int64N(int64(mostJitter)))
	r.withOutbox(func(o *outbox.Outbox) {
		o.Found(do.Found)
		o.AddLost(log, lost, clock.Now(), jitter)
		o.Mended(do.Mended, clock.Now())
	})
	if len(lost) > 0 {
		r.losses.Add(1)
	}
	return lost
}

func (r *Remote) remedy(e invalidation.Entry, claimed bool) outbox.Lost {
	w, unknown := e.Write()
	lost := outbox.Lost{Mark: e.Mark, Turn: outbox.TurnFor(unknown == nil, claimed || w.Origin == r.node.id)}
	switch w.Action {
	case invalidation.Changed:
		for _, text := range w.Texts {
			lost.Keys = append(lost.Keys, outbox.Invalidation{Change: l2.Change{Cache: w.Cache, Text: text, Lag: w.Lag, Spare: r.Store.SpareOf(&w)}})
		}
	case invalidation.Filtered:
		lost.Filter = w.Cache
	case invalidation.Left:
		lost.Left = w.Texts
	case invalidation.Voided:
		lost.Control = true
	case invalidation.Mended, invalidation.Begun:
	default:
		known, _ := r.node.Ledger.Progress()
		lost.Spoilt, lost.Control = known.Epoch, true
	}
	return lost
}

// afterLosses does what cannot wait for the outbox.
func (r *Remote) afterLosses(log string, lost []outbox.Lost) {
	if len(lost) == 0 {
		return
	}
	r.node.Log.Debug("tier: a log has lost entries", "log", log, "entries", len(lost))
	for _, e := range lost {
		if e.Control {
			r.heart.doubted.Store(true)
		}
	}
	r.reregister()
}
