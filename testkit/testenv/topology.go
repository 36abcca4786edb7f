package testenv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/testkit/testenv/memredis"
)

// Kind is a way to deploy Redis.
type Kind string

const (
	// Standalone is one server.
	Standalone Kind = "standalone"
	// Sentinel is a master, a replica and three sentinels.
	Sentinel Kind = "sentinel"
	// Cluster is three masters with a replica each.
	Cluster Kind = "cluster"
)

// Kinds lists every kind of topology.
func Kinds() []Kind { return []Kind{Standalone, Sentinel, Cluster} }

// Topology is a running deployment of Redis.
//
// It fails over when told to, by Failover or KillMaster. Otherwise it waits a
// minute for a silent node, so a busy machine, or a Server that is paused or
// restarted, changes no roles. Call the methods that change it one at a time.
type Topology struct {
	Endpoint
	// Client talks straight to the topology, past every Link.
	Client redis.UniversalClient

	servers    []*Server // that hold data
	sentinels  []*Server
	overseer   overseer // nil for Standalone
	migrations []*Migration
	promoted   time.Time // when a replica last was
	cleanup    func()

	mu         sync.Mutex
	shards     []shard
	movedSlots map[int]int // to the index of their shard
}

// shard is a master and its replica, which is nil for Standalone.
type shard struct{ master, replica *Server }

// Start starts a topology and waits until it is whole. The args go to every
// server that holds data.
func Start(kind Kind, args ...string) (*Topology, error) {
	return start(kind, launch{args: args})
}

func start(kind Kind, l launch) (*Topology, error) {
	t := &Topology{Endpoint: Endpoint{Kind: kind}, movedSlots: map[int]int{}}
	var err error
	switch kind {
	case Standalone:
		if t.servers, err = startServers(1, l); err == nil {
			t.shards, t.Addrs = []shard{{master: t.servers[0]}}, addrsOf(t.servers)
		}
	case Sentinel:
		err = t.startSentinel(l)
	case Cluster:
		err = t.startCluster(l)
	default:
		err = fmt.Errorf("testenv: no topology is called %q; use one of %v", kind, Kinds())
	}
	if err == nil {
		t.Client = t.NewClient(func(o *redis.UniversalOptions) { o.Password = passwordIn(l.args) })
		err = t.Heal()
	}
	if err != nil {
		t.Stop()
		return nil, err
	}
	return t, nil
}

// startServers returns those that started, also with an error.
func startServers(n int, l launch) ([]*Server, error) {
	var servers []*Server
	for range n {
		s, err := startServer(l)
		if err != nil {
			return servers, err
		}
		servers = append(servers, s)
	}
	return servers, nil
}

func addrsOf(servers []*Server) []string {
	var addrs []string
	for _, s := range servers {
		addrs = append(addrs, s.Addr)
	}
	return addrs
}

// Stop ends every process and removes their files. It may be called twice.
func (t *Topology) Stop() {
	if t.Client != nil {
		_ = t.Client.Close()
	}
	for _, s := range slices.Concat(t.sentinels, t.servers) {
		s.Stop()
	}
	if t.cleanup != nil {
		t.cleanup()
	}
}

// Servers returns the masters and replicas, running or not.
func (t *Topology) Servers() []*Server { return slices.Clone(t.servers) }

// Masters returns the current masters: three for Cluster, otherwise one.
func (t *Topology) Masters() []*Server {
	var masters []*Server
	for _, s := range t.allShards() {
		masters = append(masters, s.master)
	}
	return masters
}

// Shards is how many masters there are.
func (t *Topology) Shards() int {
	if t.Kind == Cluster {
		return clusterShards
	}
	return 1
}

// MasterOf returns the current master of a Redis key.
func (t *Topology) MasterOf(key string) *Server { return t.allShards()[t.shardOf(key)].master }

// OnMasters runs a command, such as "SCRIPT", "FLUSH", on every master.
func (t *Topology) OnMasters(args ...any) error {
	if t.Memory != nil {
		return t.onMastersInMemory(args)
	}
	return doOn(t.Masters(), args...)
}

// OnServers runs a command on every running master and replica, for what does
// not replicate, such as CONFIG SET and ACL SETUSER.
func (t *Topology) OnServers(args ...any) error { return doOn(running(t.servers), args...) }

func doOn(servers []*Server, args ...any) error {
	var errs []error
	for _, s := range servers {
		if err := s.Client.Do(context.Background(), args...).Err(); err != nil {
			errs = append(errs, fmt.Errorf("testenv: %v on %s: %w", args, s.Addr, err))
		}
	}
	return errors.Join(errs...)
}

func running(servers []*Server) []*Server {
	return slices.DeleteFunc(slices.Clone(servers), func(s *Server) bool { return !s.current().running() })
}

func (t *Topology) allShards() []shard {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.shards)
}

func (t *Topology) shardOf(key string) int {
	return t.shardOfSlot(memredis.SlotOf(key))
}

func (t *Topology) shardOfSlot(slot int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i, moved := t.movedSlots[slot]; moved {
		return i
	}
	return slot * len(t.shards) / slotCount
}

func (t *Topology) swapRoles(i int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.shards[i] = shard{master: t.shards[i].replica, replica: t.shards[i].master}
}
