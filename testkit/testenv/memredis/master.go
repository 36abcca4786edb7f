package memredis

import (
	"bufio"
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// master is one miniredis. Its fields are guarded by the Deployment's mutex.
type master struct {
	*Deployment
	index   int
	addr    string
	data    *miniredis.Miniredis
	server  *server.Server
	full    bool
	deposed bool // it has been replaced, and does not know
	dead    bool
	life    uint32 // makes its master_replid

	aged    map[string]time.Time // when each key's TTL was last brought up to date
	sources map[string]string    // of scripts, by SHA-1
	streams map[string]entries
	asking  map[*server.Peer]bool

	// Commands reach miniredis through this peer, which the hook lets pass.
	inner   *server.Peer
	replies bytes.Buffer
}

func (d *Deployment) startMaster(index int, addr string, data Snapshot) *master {
	d.lives++
	m := &master{
		Deployment: d, index: index, addr: addr, data: miniredis.NewMiniRedis(), life: d.lives, streams: map[string]entries{},
		aged: map[string]time.Time{}, sources: map[string]string{}, asking: map[*server.Peer]bool{},
	}
	first, _ := m.data.Dial() // starts it with no listener, which cannot fail
	_ = first.Close()
	m.server, m.inner = m.data.Server(), server.NewPeer(bufio.NewWriter(&m.replies))
	m.server.SetPreHook(m.intercept)
	for key, value := range data.keys {
		m.restore(key, value)
	}
	return m
}

// intercept reports whether it has answered a client's command.
func (m *master) intercept(client *server.Peer, name string, args ...string) bool {
	if client == m.inner {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	asked := m.asking[client]
	delete(m.asking, client)
	switch name {
	case "HELLO", "CLIENT", "PING", "SUBSCRIBE", "UNSUBSCRIBE", "COMMAND": // about the connection
		return false
	}
	if m.dead {
		return true
	}
	switch redirect := m.redirect(keysOf(name, args), asked); {
	case redirect != "":
		client.WriteError(redirect)
	case m.full && allocates(name):
		client.WriteError(outOfMemory)
	case name == "ASKING":
		m.asking[client] = true
		client.WriteOK()
	case name == "CLUSTER" && !strings.EqualFold(args[0], "SLOTS"):
		client.WriteError("ERR unknown subcommand '" + args[0] + "'")
	case name == "CLUSTER" && len(m.masters) > 1:
		m.writeSlots(client)
	case name == "SCRIPT" && strings.EqualFold(args[0], "FLUSH"):
		clear(m.sources)
		client.WriteOK()
	case name == "EVAL" || name == "EVALSHA":
		m.eval(client, name, args)
	default:
		client.WriteRaw(string(m.run(name, args)))
	}
	return true
}

// run returns a command's reply in RESP2, which is valid until the next.
func (m *master) run(name string, args []string) []byte {
	switch name {
	case "KEYS", "SCAN", "DBSIZE":
		m.liveKeys()
	case "PUBLISH":
		m.spread(args[0], args[1])
	}
	for _, key := range keysOf(name, args) {
		m.age(key)
	}
	m.replies.Reset()
	switch {
	case name == "INFO" && m.infoRefused:
		m.inner.WriteError("NOPERM this user has no permissions to run the 'info' command")
	case name == "INFO" && len(args) == 1 && strings.EqualFold(args[0], "replication"):
		m.writeInfo(m.inner)
	case name == "SETRANGE" && len(args) == 3 && args[2] == "" && !m.data.Exists(args[0]): // miniredis would create it
		m.inner.WriteInt(0)
	case len(args) > 0 && (name == "XADD" || name == "XLEN" || name == "XRANGE" || name == "XREVRANGE"):
		m.runStream(m.inner, name, args[0], args[1:])
	default:
		m.server.Dispatch(m.inner, append([]string{name}, args...))
	}
	m.inner.Flush()
	return m.replies.Bytes()
}

// age takes the time that has passed off one key's TTL. miniredis can only do that for all at once.
func (m *master) age(key string) {
	now := time.Now()
	if ttl := m.data.TTL(key); ttl > 0 {
		if ttl -= now.Sub(m.aged[key]); ttl > 0 {
			m.data.SetTTL(key, ttl)
		} else {
			m.data.Del(key)
		}
	}
	m.aged[key] = now
}

func (m *master) exists(key string) bool {
	m.age(key)
	return m.data.Exists(key)
}

func (m *master) liveKeys() []string {
	for _, key := range m.data.Keys() {
		m.age(key)
	}
	return m.data.Keys()
}

func keysOf(name string, args []string) []string {
	switch name {
	case "MGET", "DEL", "EXISTS":
		return args
	case "EVAL", "EVALSHA":
		n, _ := strconv.Atoi(args[1])
		return args[2 : 2+n]
	case "PUBLISH", "TIME", "SCRIPT", "CLUSTER", "KEYS", "SCAN", "FLUSHALL", "INFO":
		return nil
	}
	return args[:min(1, len(args))]
}
