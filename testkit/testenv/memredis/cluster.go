package memredis

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/alicebob/miniredis/v2/server"
)

// Slots is how many a Cluster has.
const Slots = 16384

// SlotOf is the Cluster's hash: CRC-16/XMODEM of the key, or of its hash tag.
func SlotOf(key string) int {
	if _, rest, opened := strings.Cut(key, "{"); opened {
		if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
			key = tag
		}
	}
	var crc uint16
	for _, b := range []byte(key) {
		crc = crc<<8 ^ crcOfByte[byte(crc>>8)^b]
	}
	return int(crc) % Slots
}

var crcOfByte = func() (table [256]uint16) {
	for b := range table {
		crc := uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ (crc>>15)*0x1021
		}
		table[b] = crc
	}
	return table
}()

// MasterOf returns the index of a key's master.
func (d *Deployment) MasterOf(key string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.owner(SlotOf(key))
}

func (d *Deployment) owner(slot int) int {
	if i, moved := d.moved[slot]; moved {
		return i
	}
	return slot * len(d.masters) / Slots
}

// BeginMigration opens the move of a key's slot to the next master. Until FinishMigrations, the old
// master sends on every command for a key that it lacks, also in the middle of a script.
func (d *Deployment) BeginMigration(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.migrating[SlotOf(key)] = (d.owner(SlotOf(key)) + 1) % len(d.masters)
}

// FinishMigrations moves the keys that are left, and hands their slots over.
func (d *Deployment) FinishMigrations() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for slot, to := range d.migrating {
		from := d.masters[d.owner(slot)]
		for _, key := range from.liveKeys() {
			if SlotOf(key) == slot {
				from.move(key, d.masters[to])
			}
		}
		d.moved[slot] = to
	}
	clear(d.migrating)
}

// MigrateKey moves one key of a slot that is migrating.
func (d *Deployment) MigrateKey(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	from := d.masters[d.owner(SlotOf(key))]
	if to, migrating := d.migrating[SlotOf(key)]; migrating && from.exists(key) {
		from.move(key, d.masters[to])
	}
}

func (m *master) move(key string, to *master) {
	to.data.Del(key)
	to.restore(key, m.dump(key))
	m.data.Del(key)
}

// redirect returns the error by which this master declines the keys, or "".
func (m *master) redirect(keys []string, asked bool) string {
	if len(m.masters) == 1 || len(keys) == 0 {
		return ""
	}
	slot := SlotOf(keys[0])
	for _, key := range keys[1:] {
		if SlotOf(key) != slot {
			return "CROSSSLOT Keys in request don't hash to the same slot"
		}
	}
	importer, migrating := m.migrating[slot]
	importing := migrating && asked && m.masters[importer] == m
	several := slices.ContainsFunc(keys, func(key string) bool { return key != keys[0] })
	switch owner := m.believedMaster(m.owner(slot)); {
	case owner != m && !importing:
		return fmt.Sprintf("MOVED %d %s", slot, owner.addr)
	case !migrating || (importing && !several) || !slices.ContainsFunc(keys, func(key string) bool { return !m.exists(key) }):
		return ""
	case importing || slices.ContainsFunc(keys, m.exists):
		return "TRYAGAIN Multiple keys request during rehashing of slot"
	}
	return fmt.Sprintf("ASK %d %s", slot, m.masters[importer].addr)
}

// writeSlots answers CLUSTER SLOTS.
func (m *master) writeSlots(client *server.Peer) {
	var starts []int
	for slot, last := 0, -1; slot < Slots; slot++ {
		if owner := m.owner(slot); owner != last {
			starts, last = append(starts, slot), owner
		}
	}
	client.WriteLen(len(starts))
	for i, end := range append(starts[1:len(starts):len(starts)], Slots) {
		addr := netip.MustParseAddrPort(m.believedMaster(m.owner(starts[i])).addr)
		client.WriteLen(3)
		client.WriteInt(starts[i])
		client.WriteInt(end - 1)
		client.WriteLen(3)
		client.WriteBulk(addr.Addr().String())
		client.WriteInt(int(addr.Port()))
		client.WriteBulk(addr.String())
	}
}
