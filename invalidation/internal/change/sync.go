package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/traits"
)

// restartGrace is how long Sync waits for a Follow that has ended to be called again.
const restartGrace = time.Second

var (
	errNoPosition = errors.New("a stream or a queue cannot tell which commits it has yet to bring: Sync needs postgres.Follow or binlog.Follow")
	errNotStarted = errors.New("no call of Follow has begun")
	// ErrStopped is a Syncer's answer once its end has been reported.
	ErrStopped = errors.New("the call of Follow has ended")
)

// Syncer is a running Follow.
type Syncer interface {
	// Sync returns once every commit made before the call has been invalidated here.
	Sync(ctx context.Context) error
}

// syncers are the calls of Follow on one feed.
type syncers struct {
	mu      sync.Mutex
	running map[Syncer]*Monitor
	ended   map[*Monitor]error // origins that nobody follows any more, and why
	endedAt time.Time          // of the last one
	changed chan struct{}      // closed and replaced at each start and end
}

func newSyncers() *syncers {
	return &syncers{running: map[Syncer]*Monitor{}, ended: map[*Monitor]error{}, changed: make(chan struct{})}
}

func (s *syncers) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// Serve has Sync ask the syncer about the monitor's origin, until ended is called with why it has ended.
func (m *Monitor) Serve(syncer Syncer) (ended func(error)) {
	s := m.rules.syncers
	s.update(func() {
		s.running[syncer] = m
		delete(s.ended, m)
	})
	return func(err error) {
		s.update(func() {
			delete(s.running, syncer)
			s.endedAt = time.Now()
			if !slices.Contains(slices.Collect(maps.Values(s.running)), m) {
				s.ended[m] = cmp.Or(err, fmt.Errorf("%s: %w", m.origin, ErrStopped))
			}
		})
	}
}

// Sync is feed.Feed.Sync.
func (s *Rules) Sync(ctx context.Context) error {
	for {
		running, err := s.awaitSyncers(ctx)
		if errors.Is(err, errNoPosition) {
			return err
		}
		for i := 0; i < len(running) && err == nil; i++ {
			err = running[i].Sync(ctx)
		}
		switch {
		case err == nil:
			return nil
		case running == nil || !errors.Is(err, ErrStopped): // else awaitSyncers knows why
			return deferredError{err}
		}
	}
}

func (s *Rules) awaitSyncers(ctx context.Context) ([]Syncer, error) {
	for {
		all := s.syncers
		all.mu.Lock()
		running, changed, endedAt := slices.Collect(maps.Keys(all.running)), all.changed, all.endedAt
		failure := errors.Join(slices.Collect(maps.Values(all.ended))...)
		all.mu.Unlock()

		var giveUp <-chan time.Time
		switch {
		case len(running) > 0 && failure == nil:
			return running, nil
		case IsClosed(failure):
			return nil, failure
		case failure != nil:
			giveUp = time.After(time.Until(endedAt.Add(restartGrace)))
		case s.readsMessages():
			return nil, errNoPosition
		default:
			failure = errNotStarted
		}
		select {
		case <-changed:
		case <-giveUp:
			return nil, failure
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", failure, ctx.Err())
		}
	}
}

func (s *Rules) readsMessages() bool {
	return slices.ContainsFunc(s.Stats(), func(origin Stats) bool { return origin.Kind == "stream" || origin.Kind == "queue" })
}

// deferredError matches tier.ErrDeferred, whose own text would be untrue: nothing has been applied here yet.
type deferredError struct{ cause error }

func (e deferredError) Error() string {
	return "the commit stands, but caches may not show it yet: " + e.cause.Error()
}

func (e deferredError) Unwrap() []error { return []error{traits.ErrDeferred, e.cause} }
