package testenv

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tiercache/tiercache/testkit/testenv/memredis"
)

const (
	slotCount     = memredis.Slots
	clusterShards = 3

	// A replica may be elected however far behind it is, and stays with its master.
	clusterConfig = `cluster-replica-validity-factor 0
cluster-allow-replica-migration no
`
)

func (t *Topology) startCluster(l launch) (err error) {
	l.cluster, l.config = true, clusterConfig
	if t.servers, err = startServers(2*clusterShards, l); err != nil {
		return err
	}
	t.Addrs, t.overseer = addrsOf(t.servers), clusterNodes(t.servers)

	var errs []error
	firstSlot := func(i int) int { return (i*slotCount + clusterShards - 1) / clusterShards }
	for i := range clusterShards {
		t.shards = append(t.shards, shard{master: t.servers[i], replica: t.servers[clusterShards+i]})
		errs = append(errs, doOn(t.servers[i:i+1], "CLUSTER", "ADDSLOTSRANGE", firstSlot(i), firstSlot(i+1)-1))
	}
	for i, s := range t.servers {
		errs = append(errs, doOn([]*Server{s}, "CLUSTER", "SET-CONFIG-EPOCH", i+1))
	}
	for i, s := range t.servers {
		errs = append(errs, doOn(t.servers[:i], "CLUSTER", "MEET", loopback, s.port.number, s.bus.number))
	}
	return errors.Join(errs...)
}

type clusterNodes []*Server

// nodeView is one line of CLUSTER NODES.
type nodeView struct {
	id, flags, masterID string
	hasSlots            bool
}

// viewOf returns what observer believes about subject.
func viewOf(ctx context.Context, observer, subject *Server) (nodeView, error) {
	text, err := observer.Client.ClusterNodes(ctx).Result()
	if err != nil {
		return nodeView{}, err
	}
	for line := range strings.Lines(text) {
		if f := strings.Fields(line); len(f) >= 8 && strings.Contains(f[1], ":"+subject.port.number+"@") {
			flags := strings.TrimSuffix(strings.TrimPrefix(f[2], "myself,"), ",nofailover")
			return nodeView{id: f[0], flags: flags, masterID: f[3], hasSlots: len(f) > 8}, nil
		}
	}
	return nodeView{}, fmt.Errorf("%s does not know %s", observer.Addr, subject.Addr)
}

func (c clusterNodes) setTimeout(d time.Duration) error {
	return doOn(running(c), "CONFIG", "SET", "cluster-node-timeout", d.Milliseconds(), "cluster-replica-no-failover", "no")
}

// hurryGossip lowers the timeout, which is what paces the nodes' pings.
func (c clusterNodes) hurryGossip() error {
	return doOn(running(c), "CONFIG", "SET", "cluster-node-timeout", eagerTimeout.Milliseconds(), "cluster-replica-no-failover", "yes")
}

func (c clusterNodes) askFailover(ctx context.Context, s shard) error {
	info, err := s.replica.replicationInfo(ctx)
	if err != nil {
		return err
	}
	if info["master_link_status"] != "up" {
		return doOn([]*Server{s.replica}, "CLUSTER", "FAILOVER", "FORCE") // it would never catch up
	}
	return doOn([]*Server{s.replica}, "CLUSTER", "FAILOVER")
}

func (c clusterNodes) checkMaster(ctx context.Context, master *Server) error {
	for _, node := range running(c) {
		view, err := viewOf(ctx, node, master)
		if err != nil {
			return err
		}
		if view.flags != "master" || !view.hasSlots {
			return fmt.Errorf("%s sees %s as %+v", node.Addr, master.Addr, view)
		}
		state, err := node.Client.ClusterInfo(ctx).Result()
		if err != nil {
			return err
		}
		if !strings.Contains(state, "cluster_state:ok") {
			return fmt.Errorf("%s reports %s", node.Addr, state)
		}
	}
	return nil
}

func (c clusterNodes) rejoin(ctx context.Context, s shard) error {
	master, err := viewOf(ctx, s.master, s.master)
	if err != nil {
		return err
	}
	replica, err := viewOf(ctx, s.replica, s.replica)
	if err != nil {
		return err
	}
	if replica.masterID != master.id {
		if err := s.replica.Client.ClusterReplicate(ctx, master.id).Err(); err != nil {
			return err
		}
	}
	for _, node := range c {
		view, err := viewOf(ctx, node, s.replica)
		if err != nil {
			return err
		}
		if view.flags != "slave" || view.masterID != master.id {
			return fmt.Errorf("%s sees %s as %+v", node.Addr, s.replica.Addr, view)
		}
	}
	return nil
}
