package testenv

import (
	"context"
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/testkit/testenv/memredis"
)

// Migration is a Cluster slot on its way to another master.
type Migration struct {
	topology *Topology
	slot     int
	from, to int // shards
	finished bool
}

// BeginMigration opens the move of the key's slot to the next master and moves no
// key. Until Finish, a key that the old master lacks is answered with ASK.
func (t *Topology) BeginMigration(key string) (*Migration, error) {
	if t.Kind != Cluster {
		return nil, fmt.Errorf("testenv: %s has no slots; use Cluster", t.Kind)
	}
	from := t.shardOf(key)
	m := &Migration{topology: t, slot: memredis.SlotOf(key), from: from, to: (from + 1) % clusterShards}
	t.migrations = append(t.migrations, m)
	source, target := m.ends()
	if err := m.setSlot(target, "IMPORTING", source); err != nil {
		return nil, err
	}
	return m, m.setSlot(source, "MIGRATING", target)
}

// MigrateSlot moves the key's slot to the next master in one go.
func (t *Topology) MigrateSlot(key string) error {
	m, err := t.BeginMigration(key)
	if err != nil {
		return err
	}
	return m.Finish()
}

// MoveKeys moves these keys of the slot, and leaves the migration open.
func (m *Migration) MoveKeys(keys ...string) error {
	source, target := m.ends()
	args := []any{"MIGRATE", loopback, target.port.number, "", 0, patience.Milliseconds(), "REPLACE", "KEYS"}
	for _, key := range keys {
		args = append(args, key)
	}
	return doOn([]*Server{source}, args...)
}

// Finish moves the remaining keys and hands the slot over. It may be called twice.
func (m *Migration) Finish() error {
	if m.finished {
		return nil
	}
	source, target := m.ends()
	for {
		keys, err := source.Client.ClusterGetKeysInSlot(context.Background(), m.slot, 100).Result()
		if err != nil {
			return err
		}
		if len(keys) == 0 {
			break
		}
		if err := m.MoveKeys(keys...); err != nil {
			return err
		}
	}
	// The target goes first, or the two would redirect clients to each other.
	t := m.topology
	errs := []error{m.setSlot(target, "NODE", target)}
	for _, master := range t.Masters() {
		if master != target {
			errs = append(errs, m.setSlot(master, "NODE", target))
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.movedSlots[m.slot], m.finished = m.to, true
	return errors.Join(errs...)
}

func (m *Migration) ends() (source, target *Server) {
	masters := m.topology.Masters()
	return masters[m.from], masters[m.to]
}

func (m *Migration) setSlot(on *Server, state string, peer *Server) error {
	view, err := viewOf(context.Background(), on, peer)
	if err != nil {
		return err
	}
	return doOn([]*Server{on}, "CLUSTER", "SETSLOT", m.slot, state, view.id)
}
