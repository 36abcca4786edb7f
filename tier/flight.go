package tier

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/l2"
)

// flight is one attempt to get a key's value, shared by everyone here who wants it meanwhile.
//
// It is registered before its first command, and an invalidation unregisters it. Only a registered
// flight can be joined or can install its value in L1, and both are decided under the shard's lock.
// That is what keeps a slow read from bringing back a deleted value, and it is why this is not a
// singleflight.Group, whose Forget leaves no mark to check.
type flight[K comparable, V any] struct {
	key     K
	text    string
	purpose purpose
	lead    time.Duration // forRefresh: a value this close to stale will not do
	seq     fleet.Seq     // when it began
	shard   *shard[K, V]
	loading atomic.Bool

	// Used by the one goroutine that is advancing the flight.
	read     l2.Read
	trouble  error // why Redis has not been read, or must not be believed
	absent   bool  // Redis had nothing at all
	seen     l2.Entry
	queuedOn l2.Token
	lease    l2.Lease
	began    clock.Time // the load's
	marker   clock.Time // a load that began before this expires then

	overtaken bool // an invalidation, or its second delete, came during the load; read once done

	done   chan struct{}
	answer answer[V]
}

type purpose uint8

const (
	forCaller  purpose = iota // someone has nothing to serve; a stale value will do
	forRefresh                // in the background; it must end with a fresh value
	forWarm                   // as forRefresh, but for L2 alone
	forSet                    // not a read: it only notices invalidations, in forCaller's place
)

// shard holds what is under way for some of a cache's keys, and orders their changes to L1.
type shard[K comparable, V any] struct {
	mu      sync.Mutex
	flights [2]map[K]*flight[K, V] // forCaller and forRefresh
	gates   map[K]*gate
	pins    map[K]*pin[V]
}

func (c *Cache[K, V]) shardOf(key K) *shard[K, V] {
	return &c.shards[maphash.Comparable(c.seed, key)%uint64(len(c.shards))]
}

func (c *Cache[K, V]) newFlight(key K, text string, p purpose) *flight[K, V] {
	return &flight[K, V]{key: key, text: text, purpose: p, seq: c.node.Ledger.Seq(), shard: c.shardOf(key), done: make(chan struct{})}
}

func (f *flight[K, V]) slot() *map[K]*flight[K, V] {
	if f.purpose == forRefresh {
		return &f.shard.flights[forRefresh]
	}
	return &f.shard.flights[forCaller]
}

// register and registered need the shard's lock.
func (f *flight[K, V]) register()        { put(f.slot(), f.key, f) }
func (f *flight[K, V]) registered() bool { return (*f.slot())[f.key] == f }

func put[K comparable, T any](m *map[K]T, key K, value T) {
	if *m == nil {
		*m = map[K]T{}
	}
	(*m)[key] = value
}

// board returns the key's flight, and whether it is new; the caller must then see it through.
func (c *Cache[K, V]) board(key K, text string, p purpose) (f *flight[K, V], isNew bool) {
	s := c.shardOf(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.flights[p][key]; c.joinable(f) {
		return f, false
	}
	f = c.newFlight(key, text, p)
	if c.strong && !c.enrolled() {
		// Writers do not wait for this instance, so the flight stays private and takes nothing on trust.
		f.trouble = l2.ErrBehind
	} else {
		f.register()
	}
	return f, true
}

// joinable checks a registered flight for the events that visit no flights.
func (c *Cache[K, V]) joinable(f *flight[K, V]) bool {
	if f == nil || f.purpose == forSet || (c.strong && !c.enrolled()) {
		return false
	}
	standing, _ := c.fleet.Judge(f.seq, nil)
	return standing == fleet.Sound || standing == fleet.Unheard
}

// withdraw makes the flight private.
func (f *flight[K, V]) withdraw() {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	if f.registered() {
		delete(*f.slot(), f.key)
	}
}

// land ends the flight.
func (f *flight[K, V]) land(a answer[V]) {
	f.withdraw()
	f.answer = a
	close(f.done)
}

func failAll[K comparable, V any](flights []*flight[K, V], err error) {
	for _, f := range flights {
		f.land(answer[V]{source: SourceLoader, err: err})
	}
}

func (f *flight[K, V]) wait(ctx context.Context) answer[V] {
	if !await(ctx, f.done) {
		return answer[V]{err: ctx.Err()}
	}
	return f.answer
}

// await prefers a result that is ready to the end of ctx.
func await(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
	}
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}
