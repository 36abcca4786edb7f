package fetch

import (
	"cmp"
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/derive"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

// TakeoverTime is what a waiter allows, beyond the holder's LoadTimeout, for a dead holder's lease.
const TakeoverTime = 3 * time.Second

// caller is who asks.
type caller struct {
	ctx              context.Context // of no use to a request after detach
	own              *ownLoader      // nil unless it has brought one
	takesEarlyAnswer bool            // as one does that keeps no item, which the fill still changes

	in          *scope.Scope // the load or write that it is inside, if any
	rules       scope.Rules  // that this read is under
	holdsPermit bool
}

// request is what the misses that travel together have in common.
type request struct {
	caller
	policy
	backend  backend
	patience time.Duration // how long it waits for another's load or lock
	queued   time.Duration // how long it has waited for a permit with its leases, and so now waits without

	waiting    context.Context // ends its waits, but not a load that has begun
	values     context.Context // that the loader may see
	contextErr error           // from LoadContext; it fails the load
}

// miss is one key's flight, as the goroutine that advances it sees it.
type miss struct {
	copies.Flight
	outcome outcome // of its last step

	locked      bool               // a writer has the key, and its caller cannot wait for that
	reason      Reason             // for its load
	began       clock.Time         // when its lease was asked for
	lagDeadline clock.Time         // a load that began before this expires then
	unlock      func()             // if it has a turn among this instance's writers
	derivation  *derive.Derivation // if its value is derived

	redisKey    string
	seen        l2.Entry // what Redis last had
	losses      uint64   // fleet.Remote.Losses before Redis was asked
	spare       l2.Spare // what the invalidations that are pending would leave
	queuedOn    l2.Token // the lock that it last waited for
	unanswered  int      // its requests for a lease that got no reply
	lastToken   l2.Token // of the last request, if it was one of those
	lease       l2.Lease
	earlyUntil  clock.Time // a load that ends before this is answered before its fill
	intact      bool       // seen was still there when the lease was granted
	readersTurn bool       // a writer waits for its lease
	stamp       l2.Stamp
}

func (f *Fetcher) newRequest(c caller, p policy) *request {
	req := &request{caller: c, policy: p.adapt(&f.Fleet.Spec, c), backend: f.backend, patience: f.LoadTimeout + TakeoverTime, waiting: f.Tasks.Life}
	if req.background() {
		req.waiting = f.Tasks.Open
	}
	return req
}

func newMiss(req *request, key copies.Key) *miss {
	return &miss{Flight: copies.Flight{Key: key, Kind: req.flight}}
}

// detach readies a request to go on without its caller. A panic in LoadContext must not escape, since
// other callers may be waiting for its flights.
func (f *Fetcher) detach(req *request) {
	if req.values != nil {
		return
	}
	defer tasks.Recover("LoadContext", &req.contextErr)
	req.values = context.Background()
	if f.LoadContext != nil && scope.WriteOf(req.ctx) == nil { // a write's values may include its transaction
		req.values = context.WithoutCancel(cmp.Or(f.LoadContext(req.ctx), req.values))
	}
}

// by returns the same request with another backend.
func (req request) by(b backend) *request {
	req.backend = b
	return &req
}

func textsOf(batch []*miss) []string {
	texts := make([]string, len(batch))
	for i, m := range batch {
		texts[i] = m.Text
	}
	return texts
}
