package filter

import (
	"context"
	"sync"

	"github.com/tiercache/tiercache/internal/bloom"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/validity"
)

// Local is the bitmaps of a process that has no Redis.
type Local struct {
	Judge *validity.Judge

	mu         sync.RWMutex
	live, next *bloom.Filter
	since      validity.Seq // when the build of live began
	builtAt    clock.Time
}

// Add adds a key that may exist.
func (l *Local) Add(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, bitmap := range []*bloom.Filter{l.live, l.next} {
		if bitmap != nil {
			bitmap.Add(text)
		}
	}
}

// Rejects implements Bitmaps.
func (l *Local) Rejects(_ context.Context, texts []string) []bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	rejected := make([]bool, len(texts))
	for i := 0; i < len(texts) && l.ready(); i++ {
		rejected[i] = !l.live.Has(texts[i])
	}
	return rejected
}

func (l *Local) ready() bool {
	v, _ := l.Judge.Validity(l.since, nil)
	return l.live != nil && v == validity.Valid
}

func (l *Local) inspect(ctx context.Context, p Plan) (status Status, build func() error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.ready() {
		status = Status{Ready: true, Keys: l.live.Keys}
	}
	if status.Ready && clock.Now().Sub(l.builtAt) < p.Rebuild {
		return status, nil
	}
	return status, func() error { return l.build(ctx, p) }
}

func (l *Local) build(ctx context.Context, p Plan) error {
	locked := func(do func()) {
		l.mu.Lock()
		defer l.mu.Unlock()
		do()
	}
	since := l.Judge.Seq()
	locked(func() { l.next = bloom.New(p.Shape) })
	keys, err := p.scan(ctx, l.Judge, l.Judge.ReplicaLag, func(text string) { locked(func() { l.next.Add(text) }) })
	locked(func() {
		if err == nil {
			l.live, l.since, l.builtAt = l.next, since, clock.Now()
			l.live.Keys = max(l.live.Keys, keys)
		}
		l.next = nil
	})
	return err
}
