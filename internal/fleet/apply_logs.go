package fleet

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/l2"
)

// Away returns why a master cannot be reached, or nil.
func (r *Remote) Away() error {
	if h := r.Health(); !h.Redis || len(h.MastersDown) > 0 {
		return cmp.Or(h.Err, l2.ErrDown)
	}
	return nil
}

// ApplyLogs returns once this instance has applied every invalidation that Redis had before the call.
// It reads the logs itself, so it neither waits for a batch that is held nor has one sent to everybody.
func (r *Remote) ApplyLogs(ctx context.Context) error {
	beat := r.heart.rounds.next.Load() // brings the Clears, and travels with one of the checks
	var reading errgroup.Group
	for _, m := range r.masters.all() {
		reading.Go(func() error { return m.readToHead(ctx) })
	}
	if err := reading.Wait(); err != nil {
		return err
	}
	select {
	case <-beat.done:
		return beat.err
	default:
		return r.Sync(ctx)
	}
}

// readToHead has the log checked until the cursor is where the log ended at the first of those checks.
func (m *master) readToHead(ctx context.Context) error {
	const mostFutile = 20 // checks in a row that do not move the cursor, as when the log is evicted as soon as it begins
	m.readers.Add(1)
	defer m.readers.Add(-1)
	var head, reached int64
	for futile := 0; futile < mostFutile; futile++ {
		err := m.pulse.await(ctx)
		if m.remote.masters.find(m.tag) != m { // it has been retired
			return nil
		}
		if err != nil {
			return err
		}
		m.mu.Lock()
		moving, last := m.moving, m.last.Head.Number
		cursor, auditing := m.tail.Cursor().Number, m.tail.Auditing()
		m.mu.Unlock()
		if moving {
			continue
		}
		head = min(cmp.Or(head, last), last) // a failover can take the end back
		if cursor >= head && !auditing {
			m.awaitSteps()
			return nil
		}
		if cursor > reached {
			futile, reached = 0, cursor
		}
	}
	return l2.ErrBehind
}

// awaitSteps waits for the steps under way, which move the cursor before they tell L1.
func (m *master) awaitSteps() {
	m.stepping.Lock()
	defer m.stepping.Unlock()
}
