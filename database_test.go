package tiercache_test

import (
	"context"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/tier"
)

// database is the source of truth. It counts its reads, and can hold or fail them.
type database struct {
	mu      sync.Mutex
	rows    map[string]int
	queries [][]string
	failure error
	armed   []*heldLoad
	holds   []*heldLoad
}

func newDatabase() *database { return &database{rows: map[string]int{}} }

func (d *database) set(id string, gold int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rows[id] = gold
}

func (d *database) remove(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.rows, id)
}

// fail makes every read return err, until it is called with nil.
func (d *database) fail(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failure = err
}

// loads is how many loader calls there have been.
func (d *database) loads() int { return len(d.batches()) }

// batches is the keys of each loader call.
func (d *database) batches() [][]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.queries)
}

// heldLoad is a loader call that has read its rows and not yet returned them.
type heldLoad struct {
	caught   chan struct{}
	released chan struct{}
	release  func()
}

// hold catches the next loader call.
func (d *database) hold() *heldLoad {
	h := &heldLoad{caught: make(chan struct{}), released: make(chan struct{})}
	h.release = sync.OnceFunc(func() { close(h.released) })
	d.mu.Lock()
	defer d.mu.Unlock()
	d.armed, d.holds = append(d.armed, h), append(d.holds, h)
	return h
}

func (d *database) releaseAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, h := range d.holds {
		h.release()
	}
}

func (d *database) load(ctx context.Context, id string) (int, error) {
	rows, err := d.loadMany(ctx, []string{id})
	gold, found := rows[id]
	if err == nil && !found {
		err = tier.ErrNotFound
	}
	return gold, err
}

func (d *database) loadMany(ctx context.Context, ids []string) (map[string]int, error) {
	d.mu.Lock()
	d.queries = append(d.queries, slices.Clone(ids))
	rows, err := map[string]int{}, d.failure
	for _, id := range ids {
		if gold, found := d.rows[id]; found {
			rows[id] = gold
		}
	}
	var h *heldLoad
	if len(d.armed) > 0 {
		h, d.armed = d.armed[0], d.armed[1:]
	}
	d.mu.Unlock()

	if h != nil {
		close(h.caught)
		select {
		case <-h.released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if err != nil {
		return nil, err
	}
	return rows, nil
}
