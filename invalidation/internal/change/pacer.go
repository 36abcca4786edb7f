package change

import (
	"context"
	"time"
)

// ClearEvery is the least time between two clears for changes that could not be read. A flood of those would
// otherwise keep the caches empty.
const ClearEvery = 2 * time.Second

// Pacer applies batches, and puts off those of their clears that come too soon. Its owner must not let go of a
// change while a clear is owed for it. It is not safe for concurrent use.
type Pacer struct {
	monitor *Monitor
	owed    *Batch
}

// NewPacer returns a pacer that owes nothing. Those of one monitor share their pace.
func (m *Monitor) NewPacer() *Pacer { return &Pacer{monitor: m} }

// Owes returns the time from which any Apply, even of an empty batch, settles what has been put off.
func (p *Pacer) Owes() (from time.Time, owes bool) {
	if p.owed == nil {
		return time.Time{}, false
	}
	return p.monitor.nextClear(), true
}

// Apply is Batch.Apply, at the pace.
func (p *Pacer) Apply(ctx context.Context, b *Batch) error {
	if p.owed == nil && b.doubted == nil {
		return b.Apply(ctx)
	}
	if time.Now().Before(p.monitor.nextClear()) {
		p.putOff(b)
		return b.Apply(ctx)
	}
	if p.owed != nil {
		b.Absorb(p.owed)
	}
	if err := b.Apply(ctx); err != nil {
		return err
	}
	p.owed = nil
	p.monitor.cleared()
	return nil
}

// putOff takes b's doubts. The steps after the first are owed again too: their values may be built on its.
func (p *Pacer) putOff(b *Batch) {
	after := false
	for step, doubted := range b.doubted {
		if p.owed == nil {
			p.owed = p.monitor.NewBatch(nil)
		}
		if doubted {
			p.owed.doubtStep(step)
		} else if after && b.pending[step] != nil && !b.steps[step].traits().NoLoader {
			p.owed.at(step).absorb(b.pending[step])
		}
		after = after || doubted
	}
	b.doubted = nil
}
