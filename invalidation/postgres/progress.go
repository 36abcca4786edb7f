package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
)

// progress is how far the server is, at one moment.
type progress struct {
	Oldest  int64 // all transactions before it have ended
	Unused  int64 // the id that the next will take
	Flushed pglogrepl.LSN
}

func (s server) progress(ctx context.Context) (progress, error) {
	// A snapshot does not list the transactions that began after the last one ended. age() counts them.
	return queryOne[progress](ctx, s, `SELECT pg_snapshot_xmin(s)::text::bigint,
		pg_snapshot_xmax(s)::text::bigint + age(pg_snapshot_xmax(s)::xid), pg_current_wal_flush_lsn()::text FROM pg_current_snapshot() AS s`)
}

// writers stands for the transactions that have written by now.
func (p progress) writers() transaction { return transaction{id: uint32(p.Unused - 1), andOlder: true} }

// watchProgress compares the follower with the server, once in a beat.
func (r *reader) watchProgress(ctx context.Context) error {
	if time.Now().Before(r.progressAt) {
		return nil
	}
	var saved pglogrepl.LSN
	if position := r.term.Saved(); position.Origin == r.at.Origin {
		saved = position.LSN
	}
	now, err := r.progress(ctx)
	if err != nil {
		return err
	}
	r.progressAt = time.Now().Add(r.Beat())
	r.confirmed.Store(uint64(r.confirmation.advance(saved, now)))
	r.queue.Behind(r.backlog.since(r.at.LSN, now.Flushed, time.Now()))
	return nil
}

// confirmation is how far the slot may be moved: to a position that Redis holds, once the transactions that were
// running by then have ended. If synchronous_standby_names comes to take in the follower, a confirmation releases
// the commits before it that wait for a standby, and this way there are none. It keeps no more log, since a slot
// keeps that of running transactions anyway.
type confirmation struct {
	safe   pglogrepl.LSN
	next   pglogrepl.LSN
	behind int64 // next is safe once all transactions before this id have ended
}

// advance takes a position that was saved before now was read.
func (c *confirmation) advance(saved pglogrepl.LSN, now progress) pglogrepl.LSN {
	if c.behind <= now.Oldest {
		c.safe, c.next, c.behind = max(c.safe, c.next), saved, now.Unused
	}
	if c.behind <= now.Oldest {
		c.safe = max(c.safe, c.next)
	}
	return c.safe
}

// backlog is when the log was seen to reach places that the follower has not. A sender that decodes a long
// transaction, also of other tables, sends nothing meanwhile.
type backlog []sighting

type sighting struct {
	end pglogrepl.LSN
	at  time.Time
}

// since returns the time of the oldest, or the zero time.
func (b *backlog) since(read, flushed pglogrepl.LSN, now time.Time) time.Time {
	const most, pageSize = 1000, 8192
	*b = slices.DeleteFunc(*b, func(s sighting) bool { return s.end <= read })
	var oldest time.Time
	// The server also flushes whole pages by themselves, which can end inside a record that nobody can read yet.
	if len(*b) > 0 && ((*b)[0].end%pageSize != 0 || (*b)[0].end < flushed) {
		oldest = (*b)[0].at
	}
	if flushed > read && len(*b) < most && (len(*b) == 0 || (*b)[len(*b)-1].end < flushed) {
		*b = append(*b, sighting{flushed, now})
	}
	return oldest
}
