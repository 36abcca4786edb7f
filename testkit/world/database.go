package world

import (
	"context"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/tier"
)

// Database is the source of truth. It counts its reads, and can hold or fail them.
type Database struct {
	mu      sync.Mutex
	rows    map[string]int
	queries [][]string
	failure error
	armed   []*HeldLoad
	holds   []*HeldLoad
}

func NewDatabase() *Database { return &Database{rows: map[string]int{}} }

func (d *Database) Set(id string, gold int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rows[id] = gold
}

func (d *Database) Remove(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.rows, id)
}

// Fail makes every read return err, until it is called with nil.
func (d *Database) Fail(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failure = err
}

// Loads is how many loader calls there have been.
func (d *Database) Loads() int { return len(d.Batches()) }

// Batches is the keys of each loader call.
func (d *Database) Batches() [][]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.queries)
}

// HeldLoad is a loader call that has read its rows and not yet returned them.
type HeldLoad struct {
	Caught   chan struct{}
	released chan struct{}
	Release  func()
}

// Hold catches the next loader call.
func (d *Database) Hold() *HeldLoad {
	h := &HeldLoad{Caught: make(chan struct{}), released: make(chan struct{})}
	h.Release = sync.OnceFunc(func() { close(h.released) })
	d.mu.Lock()
	defer d.mu.Unlock()
	d.armed, d.holds = append(d.armed, h), append(d.holds, h)
	return h
}

func (d *Database) ReleaseAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, h := range d.holds {
		h.Release()
	}
}

func (d *Database) Load(ctx context.Context, id string) (int, error) {
	rows, err := d.LoadMany(ctx, []string{id})
	gold, found := rows[id]
	if err == nil && !found {
		err = tier.ErrNotFound
	}
	return gold, err
}

func (d *Database) LoadMany(ctx context.Context, ids []string) (map[string]int, error) {
	d.mu.Lock()
	d.queries = append(d.queries, slices.Clone(ids))
	rows, err := map[string]int{}, d.failure
	for _, id := range ids {
		if gold, found := d.rows[id]; found {
			rows[id] = gold
		}
	}
	var h *HeldLoad
	if len(d.armed) > 0 {
		h, d.armed = d.armed[0], d.armed[1:]
	}
	d.mu.Unlock()

	if h != nil {
		close(h.Caught)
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
