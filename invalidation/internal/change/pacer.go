package change

import (
	"context"
	"sync"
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

// Unattended is a Pacer for callers that come and go. A timer settles what is owed, or else the closing of a
// cache's Client. It is safe for concurrent use.
type Unattended struct {
	mu     sync.Mutex
	pacer  Pacer
	disarm func() // nil while no timer is set
}

// Apply is Pacer.Apply.
func (u *Unattended) Apply(ctx context.Context, b *Batch) error {
	if b.doubted == nil {
		return b.Apply(ctx)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	err := u.pacer.Apply(ctx, b)
	if from, owes := u.pacer.Owes(); owes {
		u.arm(time.Until(from))
	}
	return err
}

func (u *Unattended) arm(wait time.Duration) {
	if u.disarm != nil {
		return
	}
	timer := time.AfterFunc(wait, func() { u.settle(context.Background()) })
	forget := u.pacer.monitor.rules.beforeClose(func(ctx context.Context) {
		if ctx.Err() == nil { // else the Client has closed already, and this call holds the lock
			u.settle(ctx)
		}
	})
	u.disarm = func() {
		timer.Stop()
		forget()
	}
}

func (u *Unattended) settle(ctx context.Context) {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.disarm != nil {
		u.disarm()
		u.disarm = nil
	}
	if u.pacer.owed == nil {
		return
	}
	if err := u.pacer.owed.Apply(ctx); err != nil && !IsClosed(err) {
		u.arm(ClearEvery)
		return
	}
	u.pacer.owed = nil
	u.pacer.monitor.cleared()
}
