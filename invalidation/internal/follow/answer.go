package follow

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

// The active follower's side of Sync.

const (
	// sharedPause follows a request or a mark that served several, so that under load each serves many.
	sharedPause = 5 * time.Millisecond
	// echoEvery is how often the follower publishes to itself. A subscription that a failover has left on the old
	// master would otherwise look like one on which nobody asks.
	echoEvery = time.Second
)

// hearRequests takes the other instances' requests until ctx ends.
func (t *Term[P]) hearRequests(ctx context.Context) {
	for pause := time.Duration(0); retry.Sleep(ctx, pause); pause = retry.Pause {
		_ = listen(ctx, t.Redis, t.channel(), 2*echoEvery, func(text string) {
			if asker, r, ok := decodeRequest(text); ok {
				t.requests.put(requests{asker: r})
			}
		}) // an asker meets the same failure, and returns it
	}
}

// answer never blocks.
func (t *Term[P]) answer(r requests) {
	if own, asked := r[t.asker.name]; asked {
		t.asker.answered(own)
		delete(r, t.asker.name)
	}
	if len(r) > 0 {
		t.answers.put(r)
	}
}

func (t *Term[P]) sendAnswers(ctx context.Context) {
	echo := time.NewTicker(echoEvery)
	defer echo.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-echo.C:
			t.Redis.Publish(ctx, t.channel(), "")
		case <-t.answers.filled:
			_, _ = t.Redis.Pipelined(ctx, func(pipe redis.Pipeliner) error { // whoever gets none asks again
				for asker, r := range t.answers.take() {
					pipe.Publish(ctx, t.inbox(asker), encodeRequest(asker, r))
				}
				return nil
			})
		}
	}
}

// marker takes requests through the log: one mark at a time, for all that came before it was set.
type marker[T, P any] struct {
	queue *Queue[T, P]
	mark  func(context.Context) (Mark, error)

	marked requests
	passed func() bool     // nil while there is no mark
	rested <-chan struct{} // closed when the next may be set; nil once that has been noticed
}

// wanted is ready when set is to be called.
func (m *marker[T, P]) wanted() <-chan struct{} {
	switch {
	case m.passed != nil:
		return nil
	case m.rested != nil:
		return m.rested
	}
	return m.queue.term.requests.filled
}

func (m *marker[T, P]) set(ctx context.Context) error {
	m.rested, m.marked = nil, m.queue.term.requests.take()
	if len(m.marked) > 1 {
		rested := make(chan struct{})
		time.AfterFunc(sharedPause, func() { close(rested) })
		m.rested = rested
	}
	if len(m.marked) == 0 {
		return nil
	}
	mark, err := m.mark(ctx)
	for asker, r := range m.marked {
		m.marked[asker] = request{r.number, mark.Replica}
	}
	m.passed = mark.Passed
	return err
}

// placeIfPassed puts the requests in the queue, behind all that has been read, once that includes the mark.
func (m *marker[T, P]) placeIfPassed() bool {
	if m.passed == nil || !m.passed() {
		return false
	}
	m.queue.place(milestone[P]{requests: m.marked})
	m.marked, m.passed = nil, nil
	return true
}
