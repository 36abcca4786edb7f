package fetch

import (
	"context"
	"errors"

	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/l2"
)

// The backend that all instances share. Calls go only down this list of files:
//
//	redis_lease.go -> redis.go (the look) -> redis_examine.go -> redis_outage.go

// maxRereads is how often a read, or a request for a lease, is repeated after Redis has been checked.
const maxRereads = 3

var errPending = errors.New("an invalidation of the key has not reached Redis")

type redis struct {
	*Fetcher
	remote *fleet.Remote
	store  *l2.Store
	habits habits
	shapes shapes
}

func newRedis(f *Fetcher, remote *fleet.Remote) *redis {
	return &redis{Fetcher: f, remote: remote, store: remote.Store, shapes: shapes{cache: f.Fleet, store: remote.Store, values: f.Values}}
}

func (b *redis) key(m *miss) string {
	if m.redisKey == "" {
		m.redisKey = b.store.Key(b.Fleet.Name, m.Text)
	}
	return m.redisKey
}

func (b *redis) Look(ctx context.Context, req *request, batch []*miss) {
	if m := batch[0]; len(batch) == 1 && b.leasesAtOnce(req, m) {
		m.outcome = m.needs(wasAbsent)
	} else {
		b.look(ctx, req, batch)
	}
}

// leasesAtOnce saves a cache that is mostly missing a round trip: asking for the lease returns the
// entry if there is one. It is for a plain read that has nothing else to check first.
func (b *redis) leasesAtOnce(req *request, m *miss) bool {
	plainRead := req.flight == copies.Read && req.in == nil
	plainCache := !b.Fleet.Filtered && !b.Fleet.NoLoader
	return b.habits.mostlyAbsent() && plainRead && plainCache && !b.store.Congested() &&
		b.Table.Judge.InRoster() && b.Table.Held(m.Key) == nil && !b.pending(m)
}

func (*redis) Outlasted(*refresh) bool { return false }

func (b *redis) Admit(key copies.Key) error {
	if !b.store.Congested() || b.Table.Held(key) != nil || b.Table.Joinable(key.Text, copies.Read) != nil || b.Table.Judge.BypassLeft() > 0 {
		return nil
	}
	return b.store.Admit(b.store.Key(b.Fleet.Name, key.Text))
}

// pending reports whether Redis is not worth asking, since it may have a value that this instance knows to be
// invalid. With NoLoader it is, since a value may have been stored after that write; only this instance's own
// deletion stands in for a Redis that is away.
func (b *redis) pending(m *miss) bool {
	m.losses = b.remote.Losses()
	cover := b.remote.Pending(b.Fleet, m.Text)
	if m.spare = cover.Spare; m.spare.Since == 0 {
		return cover.Invalid
	}
	return !cover.Replay && !b.store.Reaches(b.key(m))
}

// doubt says why an entry that has been read since pending was asked cannot be used, or returns nil.
func (b *redis) doubt(m *miss, e l2.Entry) error {
	switch {
	case m.losses != b.remote.Losses():
		return l2.ErrBehind
	case m.spare.Since != 0 && !b.store.Spares(m.spare, e):
		return errPending
	}
	return nil
}

// look reads the keys, and then again those that need it, once their servers have been checked.
func (b *redis) look(ctx context.Context, req *request, batch []*miss) {
	for rereads := maxRereads; ; rereads-- {
		unsure := b.readOnce(ctx, req, batch, rereads)
		if batch = inState(batch, needsReread); len(batch) == 0 {
			return
		}
		if !b.awaitChecks(ctx, unsure) {
			rereads = 1
		}
	}
}

// readOnce returns the Redis keys whose servers are to be checked before they are read again.
func (b *redis) readOnce(ctx context.Context, req *request, batch []*miss, rereads int) (unsure []string) {
	unready := b.catchUp(ctx, req)
	readings, usual := make([]l2.Reading, 0, 1), l2.Reading{Extent: b.habits.extent(b.Table.Judge), Size: b.habits.likelySize(), Err: unready}
	mayBeRefused := b.store.Congested() && rereads == maxRereads && req.in == nil && !req.background() // else work has been done for it
	for i, m := range batch {
		readings = append(readings, usual)
		r := &readings[i]
		if r.Key = b.key(m); b.pending(m) {
			r.Err = errPending
		} else if mayBeRefused && r.Err == nil {
			r.Err = b.store.Admit(r.Key)
		}
		if r.Extent == l2.Carefully && rereads == maxRereads && b.largeCopy(req, m) != nil {
			r.Extent = l2.HeadOnly
		}
	}
	b.store.ReadEach(ctx, readings)

	for i, m := range batch {
		r := &readings[i]
		if r.Err == nil {
			r.Err = b.doubt(m, r.Entry)
		}
		switch {
		case r.Err == nil && r.Extent == l2.HeadOnly:
			m.outcome = b.examineHead(req, m, r.Entry)
		case r.Err == nil:
			m.outcome = b.examine(ctx, req, m, r.Entry)
		case ctx.Err() != nil:
			m.outcome = outcome{state: interrupted}
		default:
			if m.outcome = b.afterFailedRead(req, m, r.Err, rereads > 0); m.outcome.state == needsReread {
				unsure = append(unsure, r.Key)
			}
		}
	}
	return unsure
}

// catchUp makes sure that what Redis has can be judged: that its keys mean what this build's do, and that
// the ledger has every Clear, where having heard of most will not do.
func (b *redis) catchUp(ctx context.Context, req *request) error {
	if err := b.Fleet.CheckKeyOrder(ctx); err != nil {
		return err
	}
	if err := b.remote.AwaitDeferredTags(ctx, b.Fleet); err != nil {
		return err
	}
	switch judge := b.Table.Judge; {
	case !judge.InRoster() && judge.Mode() != health.Down:
		return b.remote.Sync(ctx)
	case req.trust == trustRedisOnceSynced:
		return req.in.CatchUp(ctx, b.remote)
	}
	return nil
}

// awaitChecks is awaitCheck for the servers of some keys, and reports whether all have answered.
func (b *redis) awaitChecks(ctx context.Context, keys []string) (answered bool) {
	answered, checked := true, map[string]bool{}
	for _, key := range keys {
		if master := b.store.MasterOf(key); !checked[master] {
			checked[master] = true
			answered = b.store.Reaches(key) && b.awaitCheck(ctx, key) == nil && answered
		}
	}
	return answered
}

// awaitCheck waits until the server has answered a heartbeat, or its breaker has opened.
func (b *redis) awaitCheck(ctx context.Context, key string) error {
	err := b.remote.AwaitCheck(ctx, key)
	if err != nil && ctx.Err() == nil && b.store.Reaches(key) { // it takes two failures
		err = b.remote.AwaitCheck(ctx, key)
	}
	return err
}
