package follow

import (
	"cmp"
	"context"
	"time"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

// Visibility is whether the database's readers can see a transaction.
type Visibility int

// The answers.
const (
	Hidden Visibility = iota
	Visible
	// Unknown makes the follower invalidate now, and again after Queue.RepeatAfter or once the answer is Visible. That
	// must then hold for all the transactions that were Unknown, since one is asked about for many.
	Unknown
)

// Queue holds invalidations until readers can see their transactions, which T identifies. A server
// logs a commit before it shows it, by as long as it waits for a replica, and a load in between
// would cache the old row again. A hidden transaction holds up the position, but no other transaction.
//
// It is not safe for concurrent use.
type Queue[T, P any] struct {
	// RepeatAfter is the longest that a transaction of Unknown visibility is taken to stay hidden.
	RepeatAfter time.Duration
	// Trouble, while not nil, is why some of the rules are not being served.
	Trouble error

	term   *Term[P]
	pacer  *change.Pacer
	passed milestone[P] // no piece is before it, but a clear may be owed
	pieces []*piece[T, P]
	active bool // it has logged that it works

	transaction T // being read
	madeAt      time.Time
	extent      *extent      // of it
	draining    bool         // the last flush applied a part of a bulk, so the next may too
	open        *piece[T, P] // takes its changes
	held, fresh int          // keys in pieces: that only time removes, at the last flush; and added since but for open's
}

// piece is a transaction's invalidations, or a part of a long one's.
type piece[T, P any] struct {
	batch       *change.Batch
	transaction T
	bulk        *extent      // of its transaction, if that had many keys by the piece's end
	repeatAt    time.Time    // zero until it has been applied once
	widened     bool         // it stands for many repeats, and is put off no further
	end         milestone[P] // reached when this piece and those before it are done
}

// extent is how much of a transaction has been read. One of batchKeys or more is a bulk, which gives way: reading
// is quicker than invalidating, so its parts wait until all is read, and then go one to a flush. The transactions
// behind it so overtake it.
type extent struct {
	keys  int
	ended bool
}

// milestone is a place between two pieces.
type milestone[P any] struct {
	position *P
	requests requests // of Sync, to be answered
}

// moveTo makes m stand for a later one too.
func (m *milestone[P]) moveTo(later milestone[P]) {
	m.position, m.requests = cmp.Or(later.position, m.position), m.requests.with(later.requests)
}

// NewQueue returns an empty queue that moves term's position.
func NewQueue[T, P any](term *Term[P]) *Queue[T, P] {
	return &Queue[T, P]{term: term, pacer: term.monitor.NewPacer(), extent: &extent{}}
}

// Begin says which transaction the next changes belong to.
func (q *Queue[T, P]) Begin(transaction T, madeAt time.Time) {
	q.close()
	q.transaction, q.madeAt = transaction, madeAt
	if q.extent.keys < batchKeys { // no piece refers to it
		*q.extent = extent{}
	} else {
		q.extent.ended = true
		q.extent = &extent{}
	}
}

// Batch takes changes of the transaction being read. It is good until the next call on q.
func (q *Queue[T, P]) Batch() *change.Batch {
	if q.open == nil {
		q.Add(q.transaction).MadeAt(q.madeAt)
		q.open = q.pieces[len(q.pieces)-1]
	}
	return q.open.batch
}

// Add returns a batch that waits for another transaction than the one being read.
func (q *Queue[T, P]) Add(transaction T) *change.Batch {
	q.close()
	batch := q.term.monitor.NewBatch(q.term.Logger)
	q.pieces = append(q.pieces, &piece[T, P]{batch: batch, transaction: transaction})
	return batch
}

// Row adds a changed row of the transaction being read.
func (q *Queue[T, P]) Row(table change.Table, images ...change.Image) {
	if q.Batch().Row(table, images...) != nil { // the batch has dealt with it, and warned
		q.term.monitor.Unreadable()
	}
}

// Update is Row for an updated one.
func (q *Queue[T, P]) Update(table change.Table, changed change.Changed, images ...change.Image) {
	if q.Batch().Update(table, changed, images...) != nil {
		q.term.monitor.Unreadable()
	}
}

// Behind notes since when the log has had changes that have yet to be read. The zero time is none.
func (q *Queue[T, P]) Behind(since time.Time) { q.term.monitor.Behind(since) }

func (q *Queue[T, P]) close() {
	if q.open == nil {
		return
	}
	if q.extent.keys += q.open.batch.Len(); q.extent.keys >= batchKeys {
		q.open.bulk = q.extent
	}
	q.fresh, q.open = q.gathered(), nil
}

func (q *Queue[T, P]) gathered() int {
	if q.open == nil {
		return q.fresh
	}
	return q.fresh + q.open.batch.Len()
}

// Reached notes that all before position has been added.
func (q *Queue[T, P]) Reached(position P) {
	q.extent.ended = true
	q.place(milestone[P]{position: &position})
}

// place puts a milestone after all that has been added.
func (q *Queue[T, P]) place(m milestone[P]) {
	if len(q.pieces) == 0 {
		q.pass(m)
	} else {
		q.pieces[len(q.pieces)-1].end.moveTo(m)
	}
}

// pass moves the position and answers Sync, or holds both back while a clear is owed.
func (q *Queue[T, P]) pass(m milestone[P]) {
	q.passed.moveTo(m)
	if _, owes := q.pacer.Owes(); owes {
		return
	}
	if q.passed.position != nil {
		q.term.applied.Store(q.passed.position)
	}
	q.term.answer(q.passed.requests)
	q.passed = milestone[P]{}
}

// waits reports whether a flush may have work to do although nothing more is read.
func (q *Queue[T, P]) waits() bool {
	_, owes := q.pacer.Owes()
	return owes || len(q.pieces) > 0
}

// flush invalidates what is due, and moves the position as far as nothing waits.
func (q *Queue[T, P]) flush(ctx context.Context, look func(context.Context) (func(T) Visibility, error)) error {
	q.close()
	q.draining = false
	var visibility func(T) Visibility
	for _, p := range q.pieces {
		if !p.repeatAt.IsZero() || p.batch.Len() > 0 && !q.givesWay(p) {
			var err error
			if visibility, err = look(ctx); err != nil {
				return err
			}
			break
		}
	}
	due := q.term.monitor.NewBatch(nil)
	reached := q.take(due, visibility)
	if err := q.apply(ctx, due); err != nil {
		return err
	}
	q.pass(reached)
	q.report(ctx)
	return nil
}

// givesWay reports whether p is a part of a bulk that is to wait for another flush.
func (q *Queue[T, P]) givesWay(p *piece[T, P]) bool {
	if p.bulk == nil || !p.repeatAt.IsZero() {
		return false
	}
	return q.draining || !p.bulk.ended && q.held+q.fresh < maxHeld
}

// take moves what is due to the batch, and returns the position reached once that is applied.
func (q *Queue[T, P]) take(due *change.Batch, visibility func(T) Visibility) (reached milestone[P]) {
	now := time.Now()
	repeatAt := now.Add(q.RepeatAfter)
	var kept []*piece[T, P]
	for _, p := range q.pieces {
		var last *piece[T, P]
		if len(kept) > 0 {
			last = kept[len(kept)-1]
		}
		verdict := Visible
		if now.Before(p.repeatAt) && visibility(p.transaction) != Visible || q.givesWay(p) {
			verdict = Hidden
		} else if p.repeatAt.IsZero() && p.batch.Len() > 0 {
			verdict = visibility(p.transaction)
			q.draining = q.draining || p.bulk != nil && verdict != Hidden
		}
		if verdict != Hidden {
			due.Absorb(p.batch)
		}
		switch {
		case verdict == Hidden:
			kept = append(kept, p)
			continue
		case verdict == Unknown && last != nil && last.repeatAt.Equal(repeatAt):
			last.batch.Absorb(p.batch) // so that the pieces stay few
		case verdict == Unknown:
			p.repeatAt, kept = repeatAt, append(kept, p)
			continue
		}
		if last != nil {
			last.end.moveTo(p.end)
		} else {
			reached.moveTo(p.end)
		}
	}
	q.pieces, q.held, q.fresh = kept, 0, 0
	repeats := 0
	for _, p := range kept {
		if p.repeatAt.IsZero() {
			q.held += p.batch.Len()
		} else {
			irreducible := p.batch.Irreducible()
			q.held, repeats = q.held+irreducible, repeats+p.batch.Len()-irreducible
		}
	}
	if repeats >= maxHeld {
		q.widenRepeats()
	}
	return reached
}

// widenRepeats turns the repeats that wait into one clear, due with the last of them. It takes the
// place of the first, so that the position passes none of them before.
func (q *Queue[T, P]) widenRepeats() {
	var first *piece[T, P]
	for _, p := range q.pieces {
		if p.repeatAt.IsZero() || p.widened {
			continue
		}
		p.batch.Widen()
		if first == nil {
			first, p.widened = p, true
			continue
		}
		first.batch.Absorb(p.batch)
		if p.repeatAt.After(first.repeatAt) {
			first.repeatAt = p.repeatAt
		}
		p.batch, p.repeatAt = q.term.monitor.NewBatch(nil), time.Time{}
	}
}

func (q *Queue[T, P]) report(ctx context.Context) {
	for _, p := range q.pieces {
		if oldest := p.batch.Oldest(); !oldest.IsZero() {
			q.term.monitor.Waiting(oldest)
			break
		}
	}
	q.term.monitor.Stepped(q.Trouble == nil)
	if q.Trouble != nil {
		q.term.following.Failed(ctx, q.Trouble)
		return
	}
	q.term.following.Worked(ctx)
	if !q.active {
		q.active = true
		q.term.Logger.InfoContext(ctx, "tiercache: "+q.term.Kind+" follower is active")
	}
}

// apply tries a few times, so that one slow round trip does not restart a long transaction.
func (q *Queue[T, P]) apply(ctx context.Context, batch *change.Batch) error {
	const attempts = 4
	for attempt := 1; ; attempt++ {
		err := q.pacer.Apply(ctx, batch)
		if err == nil || change.IsClosed(err) || attempt == attempts || !retry.Sleep(ctx, retry.Pause) {
			return err
		}
	}
}
