package memredis

import "slices"

// Depose replaces a master by a replica that has the snapshot's data. The old one does not know: until
// Demote it takes writes, and its messages reach only its own subscribers. A lone server's successor gets
// its address, so open connections stay behind and new ones do not. A Cluster's has an address of its own.
func (d *Deployment) Depose(i int, data Snapshot) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.replace(i, data).deposed = true
}

// Demote tells the deposed masters. A lone server closes its connections, as Sentinel makes it do.
// A Cluster's stays as a replica, and answers MOVED.
func (d *Deployment) Demote() {
	d.mu.Lock()
	former, lone := slices.Clone(d.former), len(d.masters) == 1
	for _, m := range former {
		m.deposed, m.dead = false, lone
	}
	if lone {
		d.former = nil
	}
	d.mu.Unlock()
	if lone {
		for _, m := range former {
			m.server.Close()
		}
	}
}

// HandOver is a Cluster's planned failover: nothing is lost, and the old master answers MOVED at once.
func (d *Deployment) HandOver(i int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.replace(i, d.masters[i].snapshot())
}

func (d *Deployment) replace(i int, data Snapshot) (old *master) {
	old = d.masters[i]
	addr := old.addr
	if len(d.masters) > 1 {
		addr = d.newAddress()
	}
	d.former, d.masters[i] = append(d.former, old), d.startMaster(i, addr, data)
	return old
}

// servers lists the masters, and then those that have been replaced.
func (d *Deployment) servers() []*master { return slices.Concat(d.masters, d.former) }

// believedMaster is who this server takes for the master with an index.
func (m *master) believedMaster(i int) *master {
	if m.deposed && i == m.index {
		return m
	}
	return m.masters[i]
}

// spread takes a message over the Cluster's bus.
func (m *master) spread(channel, message string) {
	for _, other := range m.servers() {
		if other != m && !other.dead && !other.deposed && !m.deposed {
			other.data.Publish(channel, message)
		}
	}
}
