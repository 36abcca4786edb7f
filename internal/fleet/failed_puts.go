package fleet

import (
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/outbox"
	"github.com/tiercache/tiercache/invalidation"
)

// A Put is logged before its outcome is known, and the replay of its entry would delete the old value. So the
// entry of one that fails is declared mended. It may be heard before the failure, or long after it.

// lateEntry is how long the entry of a failed Put is watched for.
const lateEntry = 10 * time.Minute

// watchedPuts are those under way and those that have failed, by their key and checksum.
type watchedPuts struct {
	mu    sync.Mutex
	byID  map[putID]*watchedPut
	order []putID // of those that have failed
}

type putID struct {
	keyName
	checksum uint32
}

type watchedPut struct {
	log    string
	mark   invalidation.Mark // zero until its entry is known
	failed clock.Time        // zero until it has
}

// watchPut returns the function that is told whether the Put may have been logged and not stored.
func (r *Remote) watchPut(id putID) (end func(failed bool)) {
	all, put := &r.puts, new(watchedPut)
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byID == nil {
		all.byID = map[putID]*watchedPut{}
	}
	for ; len(all.order) > 0; all.order = all.order[1:] {
		if oldest := all.byID[all.order[0]]; oldest != nil && clock.Now().Sub(oldest.failed) < lateEntry {
			break
		}
		delete(all.byID, all.order[0])
	}
	all.byID[id] = put
	return func(failed bool) {
		all.mu.Lock()
		defer all.mu.Unlock()
		if !failed {
			delete(all.byID, id)
			return
		}
		put.failed, all.order = clock.Now(), append(all.order, id)
		r.withdraw(id, put)
	}
}

// notePut is told of each of this instance's entries that stores a value.
func (r *Remote) notePut(log string, mark invalidation.Mark, w *invalidation.Write) {
	id := putID{keyName{w.Cache, w.Texts[0]}, w.Checksum}
	r.puts.mu.Lock()
	defer r.puts.mu.Unlock()
	if put := r.puts.byID[id]; put != nil {
		put.log, put.mark = log, mark
		r.withdraw(id, put)
	}
}

func (r *Remote) withdraw(id putID, put *watchedPut) {
	if put.failed != 0 && put.mark.Number != 0 {
		delete(r.puts.byID, id)
		r.withOutbox(func(o *outbox.Outbox) { o.AddLost(put.log, []outbox.Lost{{Mark: put.mark}}, clock.Now(), 0) })
		r.chores.Raise()
	}
}
