package testenv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// How long a node may be silent before it counts as dead.
const (
	calmTimeout  = time.Minute
	eagerTimeout = 1500 * time.Millisecond
)

// overseer is what decides who is master: the sentinels, or the Cluster's nodes.
// The check methods return nil once every one of them agrees.
type overseer interface {
	setTimeout(d time.Duration) error
	// hurryGossip spreads news quickly and starts no election, until setTimeout.
	hurryGossip() error
	askFailover(ctx context.Context, s shard) error
	checkMaster(ctx context.Context, master *Server) error
	// rejoin makes the replica follow the master, and checks that all know it does.
	rejoin(ctx context.Context, s shard) error
}

var errNoReplica = errors.New("testenv: Standalone has no replica; use Sentinel or Cluster")

// Failover promotes the replica of the key's master and waits for it. The old
// master stays alive: under Sentinel it goes on as a master for about 8 s.
// Call Heal before the next failover.
func (t *Topology) Failover(key string) error {
	return t.promote(key, func(s shard) error {
		var asked time.Time
		return waitUntil("the failover", func(ctx context.Context) error {
			err := checkRole(ctx, s.replica, "master")
			if err != nil && time.Since(asked) > 6*time.Second { // by then an attempt has been abandoned
				if err := t.overseer.askFailover(ctx, s); err != nil {
					return err
				}
				asked = time.Now()
			}
			return err
		})
	})
}

// KillMaster crashes the key's master and waits until its replica has been
// elected. Call Heal before the next failover.
func (t *Topology) KillMaster(key string) error {
	return t.promote(key, func(s shard) error {
		if t.Kind == Cluster {
			// For two timeouts a node still counts its last election's votes, and would
			// promote itself with an old epoch that the others never accept.
			time.Sleep(time.Until(t.promoted.Add(2 * eagerTimeout)))
		}
		s.master.Kill()
		return nil
	})
}

func (t *Topology) promote(key string, cause func(shard) error) error {
	if t.overseer == nil {
		return errNoReplica
	}
	i := t.shardOf(key)
	s := t.allShards()[i]
	info, err := s.replica.replicationInfo(context.Background())
	if err != nil {
		return err
	}
	// Sentinel passes over a replica that has been cut off for ten timeouts.
	cutOff, _ := strconv.Atoi(info["master_link_down_since_seconds"])
	if err := t.overseer.setTimeout(max(eagerTimeout, time.Duration(cutOff)*time.Second/5)); err != nil {
		return err
	}
	if err := cause(s); err != nil {
		return err
	}
	if err := waitUntil("the promotion", func(ctx context.Context) error {
		return t.overseer.checkMaster(ctx, s.replica)
	}); err != nil {
		return err
	}
	t.swapRoles(i)
	t.promoted = time.Now()
	return t.settle()
}

// settle ends a change of roles: no more elections, and Client knows the masters.
func (t *Topology) settle() error {
	if err := t.overseer.setTimeout(calmTimeout); err != nil {
		return err
	}
	return waitUntil("the direct client to find the masters", func(ctx context.Context) error {
		var known sync.Map
		var err error
		switch client := t.Client.(type) {
		case *redis.ClusterClient:
			// This reloads the slots. It also lists dead masters, so ask them nothing.
			err = client.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
				known.Store(node.Options().Addr, true)
				return nil
			})
		default:
			config := client.ConfigGet(ctx, "port")
			known.Store(loopback+":"+config.Val()["port"], true)
			err = config.Err()
		}
		for _, master := range t.Masters() {
			if _, ok := known.Load(master.Addr); !ok {
				return errors.Join(err, fmt.Errorf("it has not found %s", master.Addr))
			}
		}
		return err
	})
}

// CutReplication waits for the replica of the key's master to catch up, then cuts
// it off until Heal. A failover loses whatever is written in between.
func (t *Topology) CutReplication(key string) error {
	if t.overseer == nil {
		return errNoReplica
	}
	s := t.allShards()[t.shardOf(key)]
	if err := waitReplicated(s); err != nil {
		return err
	}
	// The replica keeps its role and its data, but can no longer log in.
	replica := []*Server{s.replica}
	return errors.Join(
		doOn(replica, "CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong"),
		doOn(replica, "CLIENT", "KILL", "TYPE", "master"),
	)
}

// WaitReplicated waits until every replica has all that its master has now.
func (t *Topology) WaitReplicated() error {
	for _, s := range t.allShards() {
		if s.replica == nil {
			continue
		}
		if err := waitReplicated(s); err != nil {
			return err
		}
	}
	return nil
}

func waitReplicated(s shard) error {
	master, err := s.master.replicationInfo(context.Background())
	if err != nil {
		return err
	}
	want, _ := strconv.Atoi(master["master_repl_offset"])
	return waitUntil(s.replica.Addr+" to catch up", func(ctx context.Context) error {
		master, err := s.master.replicationInfo(ctx)
		if err != nil {
			return err
		}
		replica, err := s.replica.replicationInfo(ctx)
		got, _ := strconv.Atoi(replica["slave_repl_offset"])
		linked := replica["master_link_status"] == "up" && replica["master_replid"] == master["master_replid"]
		if err == nil && (!linked || got < want) {
			return fmt.Errorf("it needs offset %d and reports %v", want, replica)
		}
		return err
	})
}

// Heal makes the topology whole: it resumes and restarts servers, restores
// replication and finishes migrations. Those promoted stay masters.
func (t *Topology) Heal() error {
	for _, s := range slices.Concat(t.servers, t.sentinels) {
		revive := s.Restart
		if s.current().running() {
			revive = s.Resume
		}
		if err := revive(); err != nil {
			return err
		}
	}
	if t.overseer == nil {
		return nil
	}
	if err := t.OnServers("CONFIG", "SET", "masteruser", "", "masterauth", ""); err != nil {
		return err
	}
	if err := t.overseer.hurryGossip(); err != nil {
		return err
	}
	for i := range t.allShards() {
		if err := waitUntil("a master and its replica", func(ctx context.Context) error { return t.healShard(ctx, i) }); err != nil {
			return err
		}
	}
	if err := t.WaitReplicated(); err != nil {
		return err
	}
	for _, m := range t.migrations {
		if err := m.Finish(); err != nil {
			return err
		}
	}
	t.migrations = nil
	return t.settle()
}

func (t *Topology) healShard(ctx context.Context, i int) error {
	s := t.allShards()[i]
	if err := t.overseer.checkMaster(ctx, s.master); err != nil {
		if t.overseer.checkMaster(ctx, s.replica) == nil {
			t.swapRoles(i) // an election that nobody asked for
		}
		return err
	}
	return t.overseer.rejoin(ctx, s)
}

// Reset heals the topology and empties it, for the next spec.
func (t *Topology) Reset() error {
	if err := t.Heal(); err != nil {
		return err
	}
	return t.OnMasters("FLUSHALL")
}

func checkRole(ctx context.Context, s *Server, want string) error {
	info, err := s.replicationInfo(ctx)
	if err == nil && info["role"] != want {
		return fmt.Errorf("%s is a %s", s.Addr, info["role"])
	}
	return err
}
