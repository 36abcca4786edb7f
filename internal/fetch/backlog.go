package fetch

import (
	"container/list"
	"fmt"
	"sync"

	"github.com/tiercache/tiercache/internal/admit"
)

// A Clear can make every pin, watch and stale key due at once. Their refreshes wait here, with no goroutine and
// no deadline, so that none is shed only to be tried again.

const (
	mostBacklog = 256 << 20
	missWeight  = 1 << 10 // besides the entry that it has seen
)

var errBacklogFull = fmt.Errorf("%w: too many refreshes are waiting for MaxLoads", admit.ErrOverloaded)

type backlog struct {
	mu       sync.Mutex
	waiting  list.List // of *refresh
	weight   int
	draining bool
}

// refresh is one loader call that is yet to be made.
type refresh struct {
	req    *request
	batch  []*miss
	weight int
}

// pace has a batch acquired when its turn comes. The caller is a task.
func (f *Fetcher) pace(req *request, batch []*miss) {
	b, next := &f.backlog, &refresh{req: req, batch: batch}
	for _, m := range batch {
		next.weight += missWeight + m.seen.Size()
	}
	b.mu.Lock()
	fits := b.weight < mostBacklog
	if fits {
		b.waiting.PushBack(next)
		if b.weight += next.weight; !b.draining {
			b.draining = true
			f.Tasks.Go(f.drain)
		}
	}
	if b.mu.Unlock(); !fits {
		f.Counts.Shed.Add(1)
		fail(batch, errBacklogFull)
	}
}

func (f *Fetcher) drain() {
	for next := f.backlog.pop(); next != nil; next = f.backlog.pop() {
		if permit, err := f.permitBeforeLease(next.req, loadPermit{}); err != nil {
			fail(next.batch, err)
		} else {
			req, batch := next.req, next.batch
			f.Tasks.Go(func() { f.acquire(req, permit, batch) })
		}
	}
}

// pop returns nil when the draining is over.
func (b *backlog) pop() *refresh {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.draining = b.waiting.Len() > 0; !b.draining {
		return nil
	}
	next, _ := b.waiting.Remove(b.waiting.Front()).(*refresh)
	b.weight -= next.weight
	return next
}

func (b *backlog) empty() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.waiting.Len() == 0
}
