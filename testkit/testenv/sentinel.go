package testenv

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

const sentinelConfig = `sentinel monitor %[1]s %[2]s %[3]s 2
sentinel known-replica %[1]s %[2]s %[4]s
sentinel failover-timeout %[1]s 3000
`

func (t *Topology) startSentinel(l launch) (err error) {
	if t.servers, err = startServers(2, l); err != nil {
		return err
	}
	s := shard{master: t.servers[0], replica: t.servers[1]}
	t.shards = []shard{s}
	if err := s.follow(); err != nil {
		return err
	}
	t.sentinels, err = startServers(3, launch{
		config: fmt.Sprintf(sentinelConfig, MasterName, loopback, s.master.port.number, s.replica.port.number),
		args:   []string{"--sentinel"},
		env:    l.env,
	})
	t.Addrs, t.overseer = addrsOf(t.sentinels), sentinelGroup(t.sentinels)
	return err
}

func (s shard) follow() error {
	return doOn([]*Server{s.replica}, "REPLICAOF", loopback, s.master.port.number)
}

type sentinelGroup []*Server

func (g sentinelGroup) setTimeout(d time.Duration) error {
	// Look at the servers often, and do not take a stalled machine for a broken
	// clock, which would put failovers off for 30 s.
	if err := doOn(g, "SENTINEL", "DEBUG", "info-period", 300, "tilt-trigger", calmTimeout.Milliseconds()); err != nil {
		return err
	}
	return doOn(g, "SENTINEL", "SET", MasterName, "down-after-milliseconds", d.Milliseconds())
}

func (g sentinelGroup) hurryGossip() error { return g.setTimeout(calmTimeout) }

func (g sentinelGroup) askFailover(context.Context, shard) error {
	return doOn(g[:1], "SENTINEL", "FAILOVER", MasterName)
}

func (g sentinelGroup) checkMaster(ctx context.Context, master *Server) error {
	for _, sentinel := range g {
		view := redis.NewMapStringStringCmd(ctx, "SENTINEL", "MASTER", MasterName)
		if err := sentinel.Client.Process(ctx, view); err != nil {
			return err
		}
		if v := view.Val(); v["port"] != master.port.number || v["flags"] != "master" || v["num-other-sentinels"] != "2" {
			return fmt.Errorf("sentinel %s sees %v", sentinel.Addr, v)
		}
	}
	return checkRole(ctx, master, "master")
}

func (g sentinelGroup) rejoin(ctx context.Context, s shard) error {
	if err := s.follow(); err != nil {
		return err
	}
	for _, sentinel := range g {
		view := redis.NewMapStringStringSliceCmd(ctx, "SENTINEL", "REPLICAS", MasterName)
		if err := sentinel.Client.Process(ctx, view); err != nil {
			return err
		}
		if v := view.Val(); len(v) != 1 || v[0]["flags"] != "slave" || v[0]["master-link-status"] != "ok" {
			return fmt.Errorf("sentinel %s sees the replicas %v", sentinel.Addr, v)
		}
	}
	return nil
}
