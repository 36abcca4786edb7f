package sim

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"
)

const rows = 5

var errDatabase = errors.New("the database failed")

// value is a row as the loader gives it.
type value struct {
	Row, Version int
	Shape        int           // the Config.Version that it was made for
	LoadedAt     time.Duration // into the run
	Uncommitted  bool          // it is what a transaction has written
	TimedOut     bool          // it is a Fallback's answer, in place of a deadline's error
}

// database keeps every version of every row. A commit is one step, and a read sees only commits and
// the transaction in its context.
type database struct {
	history *history

	mu       sync.Mutex
	versions [rows][]version
	failing  map[*instance]bool
}

type version struct {
	exists    bool
	committed moment
}

func newDatabase(h *history) *database {
	db := &database{history: h, failing: map[*instance]bool{}}
	for row := range rows {
		db.versions[row] = []version{{exists: row%2 == 0, committed: moment{at: -time.Hour}}}
	}
	return db
}

// commit adds a version, unless the instance has died.
func (db *database) commit(w *write, exists bool) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if w.by.killed.Load() {
		return
	}
	w.version, w.commit = len(db.versions[w.row]), db.history.now()
	db.versions[w.row] = append(db.versions[w.row], version{exists, w.commit})
	db.history.note(w.row, "%v commits version %d (exists: %v)", w.by, w.version, exists)
}

// visible is the newest version that an instance reads. With ReplicaLag it reads a replica.
func (db *database) visible(by *instance, row int) (number int, exists bool) {
	db.mu.Lock()
	defer db.mu.Unlock()
	number = len(db.versions[row]) - 1
	for now := db.history.now().at; db.versions[row][number].committed.at > now-by.cfg.ReplicaLag/2; {
		number--
	}
	return number, db.versions[row][number].exists
}

func (db *database) setFailing(i *instance, failing bool) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.failing[i] = failing
}

// query reads rows, and takes its time to return them.
func (db *database) query(ctx context.Context, by *instance, asked []int) (map[int]value, error) {
	h, found := db.history, map[int]value{}
	began := h.now()
	for _, row := range asked {
		number, exists := db.visible(by, row)
		if h.note(row, "%v loads version %d", by, number); exists {
			found[row] = value{Row: row, Version: number, Shape: by.cfg.Version}
		}
		if ctx.Value(transactionKey{}) == (transaction{row}) {
			found[row] = by.uncommitted(row)
		}
	}
	sleep(ctx, by.queryTime())
	db.mu.Lock()
	err := ctx.Err()
	if db.failing[by] {
		err = errDatabase
	}
	db.mu.Unlock()
	ended := h.now()
	for _, row := range asked {
		v, exists := found[row]
		if v.LoadedAt = by.plan.stamp(ended); exists {
			found[row] = v
		}
		record(h, &h.loads, "load", load{span{began, ended}, by, row, exists, err, ctx.Value(insideWrite{}) != nil})
	}
	return found, err
}

func (i *instance) scan(context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		i.history.note(everyRow, "the filter is scanned")
		for row := range rows {
			if _, exists := i.db.visible(i, row); exists && !yield(row, nil) {
				return
			}
		}
	}
}
