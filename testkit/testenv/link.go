package testenv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/testkit/testenv/memredis"
)

// Link is one instance's network path to a topology: a proxy that understands
// RESP and can be made to fail.
type Link struct {
	endpoint   Endpoint
	roundTrips atomic.Uint64 // source of their ids
	pumps      sync.WaitGroup
	closed     chan struct{}

	pairing  sync.Mutex
	listener net.Listener // nil in memory

	mu        sync.Mutex
	changed   chan struct{} // closed and replaced when faults change
	faults    map[Conns]fault
	conns     map[*proxied]struct{}
	clients   []redis.UniversalClient
	traps     []*Trap
	filters   []*MessageFilter
	recorders []*Recorder
	traffic   Traffic
	bandwidth int // 0: unlimited
	busyUntil time.Time
}

// NewLink returns a healthy link to the endpoint.
func (e Endpoint) NewLink() (l *Link, err error) {
	l = &Link{
		endpoint: e,
		closed:   make(chan struct{}),
		changed:  make(chan struct{}),
		faults:   map[Conns]fault{},
		conns:    map[*proxied]struct{}{},
	}
	if e.Memory == nil {
		l.listener, err = net.Listen("tcp", loopback+":0")
	}
	return l, err
}

// NewLink returns a healthy link to this server alone.
func (s *Server) NewLink() (*Link, error) {
	return Endpoint{Kind: Standalone, Addrs: []string{s.Addr}}.NewLink()
}

// Client returns a new client whose every connection crosses the link. It has
// go-redis's default settings, changed only by configure. Close closes it.
func (l *Link) Client(configure ...func(*redis.UniversalOptions)) redis.UniversalClient {
	viaLink := func(o *redis.UniversalOptions) { o.Dialer = l.Dial }
	client := l.endpoint.NewClient(append(slices.Clone(configure), viaLink)...)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clients = append(l.clients, client)
	return client
}

// Close ends the link's clients, connections and goroutines. What is still held
// is never delivered. It may be called twice.
func (l *Link) Close() {
	l.endStarving()
	l.mu.Lock()
	if !l.isClosed() {
		close(l.closed)
	}
	for c := range l.conns {
		c.closeSockets()
	}
	clients := l.clients
	l.clients = nil
	l.mu.Unlock()

	if l.listener != nil {
		_ = l.listener.Close()
	}
	for _, client := range clients {
		_ = client.Close()
	}
	l.pumps.Wait()
}

func (l *Link) isClosed() bool {
	select {
	case <-l.closed:
		return true
	default:
		return false
	}
}

// Dial connects to one of the topology's servers through the link, for clients
// that Client cannot build.
func (l *Link) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	refused := &net.OpError{Op: "dial", Net: network, Err: fmt.Errorf("link is cut: %w", syscall.ECONNREFUSED)}
	c := &proxied{link: l, addr: addr, class: unclassified}
	if l.endpoint.Kind == Sentinel && slices.Contains(l.endpoint.Addrs, addr) {
		c.class = sentinels
	}
	l.mu.Lock()
	cut := l.faults[c.class].mode == cutMode
	l.mu.Unlock()
	if cut {
		return nil, refused
	}

	var err error
	if c.server, err = l.endpoint.dial(ctx, network, addr); err != nil {
		return nil, err
	}
	near, far, err := l.socketPair()
	if err != nil {
		return nil, errors.Join(err, c.server.Close())
	}
	c.client = far

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isClosed() || l.faults[c.class].mode == cutMode {
		c.closeSockets()
		_ = near.Close()
		return nil, refused
	}
	l.conns[c] = struct{}{}
	l.pumps.Go(c.run)
	conn := &clientConn{Conn: near, proxied: c}
	if socket, ok := near.(syscall.Conn); ok {
		return socketConn{conn, socket}, nil
	}
	return conn, nil
}

// socketPair uses real TCP, so that clients see the buffering, errors and health
// checks that they would see in production.
func (l *Link) socketPair() (net.Conn, net.Conn, error) {
	if l.listener == nil {
		near, far := memredis.Pipe("link")
		return near, far, nil
	}
	l.pairing.Lock()
	defer l.pairing.Unlock()
	if l.isClosed() {
		return nil, nil, net.ErrClosed
	}
	near, err := net.DialTCP("tcp", nil, l.listener.Addr().(*net.TCPAddr))
	if err != nil {
		return nil, nil, err
	}
	for {
		far, err := l.listener.Accept()
		if err != nil {
			return nil, nil, errors.Join(err, near.Close())
		}
		if far.RemoteAddr().String() == near.LocalAddr().String() {
			return near, far, nil
		}
		_ = far.Close()
	}
}

// clientConn is the client's end of a proxied connection. Only here is it plain
// where a round trip begins: at the first write after a read.
type clientConn struct {
	net.Conn
	proxied *proxied
	writing atomic.Bool
}

// socketConn lets go-redis check an idle connection's health.
type socketConn struct {
	*clientConn
	syscall.Conn
}

func (c *clientConn) Write(p []byte) (int, error) {
	if !c.writing.Swap(true) {
		c.proxied.roundTrip.Store(c.proxied.link.roundTrips.Add(1))
	}
	return c.Conn.Write(p)
}

func (c *clientConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.writing.Store(false)
	return n, err
}

// RemoteAddr names the real server: after a failover go-redis closes connections by it.
func (c *clientConn) RemoteAddr() net.Addr { return c.proxied.server.RemoteAddr() }
