package follow

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// Changes are gathered for linger, so that a busy database costs few round trips. While more are
	// at hand, gathering goes on up to batchTime or batchKeys.
	linger    = 4 * time.Millisecond
	batchTime = 50 * time.Millisecond
	batchKeys = 5000
	// maxHeld keys may wait for their transactions. Past that, reading stops. As many may wait to be
	// repeated; past that, they become a clear. A NoLoader cache's never do, and count with the first.
	maxHeld = 100_000
	// Of the events at hand, eventsPerWait are read between two looks at the time and at Sync's requests.
	eventsPerWait = 32
	// A hidden transaction is looked for again after firstLook, and then less and less often.
	firstLook, lastLook = time.Millisecond, 50 * time.Millisecond
)

// Log is one connection to a database's log, which has events E and transactions T.
type Log[E, T any] interface {
	// Next waits for an event. It runs beside the other methods, on a goroutine of its own.
	Next(ctx context.Context) (E, error)
	// Read adds an event to the queue.
	Read(ctx context.Context, event E) error
	// Look asks the server what its readers can see now.
	Look(ctx context.Context) (func(T) Visibility, error)
	// Mark notes where the log ends now, for Sync. It must add to the queue what has changed by now without a trace
	// in the log.
	Mark(ctx context.Context) (Mark, error)
}

// Mark is where a log has ended.
type Mark struct {
	// Passed reports whether Read has got that far. It is called after every event.
	Passed func() bool
	// Replica says that commits made elsewhere may have yet to reach the log.
	Replica bool
}

// Pump takes the log through the queue to the caches, until something fails.
func Pump[E, T, P any](ctx context.Context, log Log[E, T], queue *Queue[T, P]) error {
	group, ctx := errgroup.WithContext(ctx)
	events := make(chan E, 256)
	group.Go(func() error {
		for {
			event, err := log.Next(ctx)
			if err != nil {
				return err
			}
			select {
			case events <- event:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
	group.Go(func() error {
		marker := &marker[T, P]{queue: queue, mark: log.Mark}
		for pause := firstLook; ; {
			if err := gather(ctx, log, marker, events, pause); err != nil {
				return err
			}
			if err := queue.flush(ctx, log.Look); err != nil {
				return err
			}
			switch {
			case queue.draining:
				pause = 0
			case queue.waits():
				pause = min(max(2*pause, firstLook), lastLook)
			default:
				pause = firstLook
			}
		}
	})
	return group.Wait()
}

// gather reads events until a flush is due. If something waits, that is after pause at the latest; and at once
// for a Sync.
func gather[E, T, P any](ctx context.Context, log Log[E, T], marker *marker[T, P], events <-chan E, pause time.Duration) error {
	queue := marker.queue
	var due <-chan time.Time
	if queue.waits() {
		due = time.After(pause)
	}
	if queue.held >= maxHeld {
		events = nil
	}
	var began time.Time
	for read := 0; queue.gathered() < batchKeys && !marker.placeIfPassed(); read++ {
		var event E
		if len(events) > 0 && read%eventsPerWait != 0 { // a select locks each of its channels
			event = <-events
		} else {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-marker.wanted():
				if err := marker.set(ctx); err != nil {
					return err
				}
				continue
			case <-due:
				if began.IsZero() || len(events) == 0 || time.Since(began) >= batchTime {
					return nil
				}
				due = time.After(linger)
				continue
			case event = <-events:
			}
		}
		if began.IsZero() {
			began, due = time.Now(), time.After(linger)
		}
		if err := log.Read(ctx, event); err != nil {
			return err
		}
	}
	return nil
}
