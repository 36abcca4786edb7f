// Package memredis is Redis for virtual time: miniredis behind connections in memory, as one server
// or as the masters of a Cluster. It adds what miniredis lacks: expiry that follows the clock, slots,
// crashes and snapshots, and scripts that are quick enough for hours of heartbeats.
package memredis

import (
	"context"
	"fmt"
	"net"
	"sync"
	"syscall"
)

// Deployment is one server, or a Cluster of several masters. They run one command at a time.
type Deployment struct {
	mu        sync.Mutex
	masters   []*master
	former    []*master   // replaced, and still running
	started   int         // servers so far; each has an address of its own
	moved     map[int]int // slots, to the master that has been given them
	migrating map[int]int // slots, to the master that is importing them
	scripts   *interpreter

	lives       uint32 // starts of a server so far, restarts included
	infoRefused bool
}

// New starts a server, or a Cluster if there are several masters.
func New(masters int) *Deployment {
	d := &Deployment{moved: map[int]int{}, migrating: map[int]int{}, scripts: newInterpreter()}
	for i := range masters {
		d.masters = append(d.masters, d.startMaster(i, d.newAddress(), Snapshot{}))
	}
	return d
}

// newAddress is from the range kept for documentation. go-redis would look a name up.
func (d *Deployment) newAddress() string {
	d.started++
	return fmt.Sprintf("192.0.2.1:%d", 7000+d.started)
}

// Addrs returns the masters' addresses, which only Dial can reach.
func (d *Deployment) Addrs() (addrs []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range d.masters {
		addrs = append(addrs, m.addr)
	}
	return addrs
}

// Dial connects to a master.
func (d *Deployment) Dial(_ context.Context, network, addr string) (net.Conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range d.servers() {
		if m.addr == addr && !m.dead {
			near, far := Pipe(addr)
			m.server.ServeConn(far)
			return near, nil
		}
	}
	return nil, &net.OpError{Op: "dial", Net: network, Addr: address(addr), Err: syscall.ECONNREFUSED}
}

// Kill crashes the master with this index.
func (d *Deployment) Kill(i int) {
	d.mu.Lock()
	m := d.masters[i]
	m.dead = true
	d.mu.Unlock()
	m.server.Close()
}

// Restart crashes a master and brings it back on its address, with the snapshot's data.
func (d *Deployment) Restart(i int, data Snapshot) {
	d.Kill(i)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.masters[i] = d.startMaster(i, d.masters[i].addr, data)
}

// Promote crashes a Cluster's master and gives its slots to a replica that has the snapshot's data.
func (d *Deployment) Promote(i int, data Snapshot) {
	d.Kill(i)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.masters[i] = d.startMaster(i, d.newAddress(), data)
}

// Keys lists the keys of every master.
func (d *Deployment) Keys() (keys []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range d.masters {
		keys = append(keys, m.liveKeys()...)
	}
	return keys
}

// Evict removes a key, as a full server would.
func (d *Deployment) Evict(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range d.masters {
		m.data.Del(key)
	}
}

// Tamper runs a command on its key's master, as a stranger to the fleet would. The reply is dropped.
func (d *Deployment) Tamper(name, key string, args ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.masters[d.owner(SlotOf(key))].run(name, append([]string{key}, args...))
}

// Close ends every connection.
func (d *Deployment) Close() {
	d.mu.Lock()
	servers := d.servers()
	for _, m := range servers {
		m.dead = true
	}
	d.mu.Unlock()
	for _, m := range servers {
		m.server.Close()
	}
}
