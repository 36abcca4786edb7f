package l2

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/clock"
)

// Where each log is. go-redis keeps its slot map private, so masters are found by trying the hash tags 0, 1, 2...

const (
	someTags  = 1024    // enough to land on each of a hundred masters that share the slots evenly
	everySlot = 110_000 // enough to land on each slot
	// avoidFor is how long a master does without a slot that it is handing over.
	avoidFor = 30 * time.Second
)

// Place is where a log is now.
type Place struct {
	Tag  string
	Addr string // "" if there is no Cluster
	// Home says that the master appends to this log: it has the first tag that the master owns. The others
	// were some master's before slots moved, and are removed once nobody uses them.
	Home bool
}

// homeLog is the tag of a master's own log.
type homeLog struct {
	mu       sync.Mutex
	tag      string
	searched clock.Time // when none was last found
	avoided  map[string]clock.Time
}

// home returns the tag of the master's own log, or "" if it owns no slot.
func (p *pipe) home() string {
	if p.cluster == nil {
		return FirstLog
	}
	h, now := &p.homeLog, clock.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	if (h.tag != "" && p.MasterOf(h.tag) == p.master) || (h.tag == "" && now.Sub(h.searched) < promptly) || p.master == "" {
		return h.tag
	}
	for i := range everySlot {
		if h.tag = strconv.Itoa(i); h.avoided[h.tag] < now && p.MasterOf(h.tag) == p.master {
			return h.tag
		}
	}
	h.tag, h.searched = "", now
	return ""
}

func (p *pipe) forgetHome() {
	p.homeLog.mu.Lock()
	defer p.homeLog.mu.Unlock()
	p.homeLog.tag, p.homeLog.searched = "", 0
}

// leaveHome follows a redirection of a log. A log never follows its slot to another master's round trips.
func (p *pipe) leaveHome(ctx context.Context, tag string, redirection error) {
	if _, moved := redis.IsMovedError(redirection); moved {
		p.reload(ctx)
	}
	h, stillHere := &p.homeLog, p.MasterOf(tag) == p.master
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.avoided == nil {
		h.avoided = map[string]clock.Time{}
	}
	if h.tag = ""; stillHere {
		h.avoided[tag] = clock.Now().Add(avoidFor)
	}
}

// reload reads the slot map again. ReloadState would not wait, and one of its attempts that asks a hung node
// holds up the next for 5 s.
func (t *transport) reload(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, t.cfg.Timeout+t.LoginTime())
	defer cancel()
	_ = t.cluster.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil })
}

// Remap has a Cluster's slot map read again, in the background. go-redis keeps it for a minute after a master has died.
func (s *Store) Remap() {
	if s.Clustered() {
		s.spawn(func() { s.reload(context.Background()) })
	}
}

// PlaceOf finds a log. On a Cluster it may have to read the slot map first.
func (s *Store) PlaceOf(ctx context.Context, tag string) (Place, error) {
	if s.Clustered() && !s.mapped.Load() {
		t := newTrip()
		s.single.sendApart(t, func(ctx context.Context, _ *trip) error {
			_, err := s.cluster.MasterForKey(ctx, tag)
			s.mapped.CompareAndSwap(false, err == nil)
			return err
		})
		if err := t.wait(ctx); err != nil {
			return Place{Tag: tag, Home: true}, err
		}
	}
	p := s.pipeTo(tag)
	p.forgetHome() // it may have been given an earlier slot
	return Place{Tag: tag, Addr: p.master, Home: p.home() == tag || p.master == ""}, nil
}

// HomeOf is the log of a key's master. Its Tag is "" if that has none.
func (s *Store) HomeOf(key string) Place {
	p := s.pipeTo(key)
	if p.master == "" {
		return Place{Tag: FirstLog, Home: true}
	}
	return Place{Tag: p.home(), Addr: p.master, Home: true}
}

// Homes lists the masters' logs. It may miss a master that has only a few slots, which its first round trip finds.
func (s *Store) Homes() (homes []Place) {
	for i := 0; i < someTags && (i == 0 || s.mapped.Load()); i++ {
		tag := strconv.Itoa(i)
		if addr := s.MasterOf(tag); !slices.ContainsFunc(homes, func(home Place) bool { return home.Addr == addr }) {
			homes = append(homes, s.HomeOf(tag))
		}
	}
	return slices.DeleteFunc(homes, func(home Place) bool { return home.Tag == "" })
}

// SubscribeAt subscribes on the master of a log, wherever the channels' slots are.
func (s *Store) SubscribeAt(ctx context.Context, tag string, channels ...string) *redis.PubSub {
	if node, err := s.cluster.MasterForKey(ctx, tag); err == nil {
		return node.Subscribe(ctx, channels...)
	}
	return s.cluster.Subscribe(ctx, channels...)
}
