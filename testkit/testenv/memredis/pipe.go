package memredis

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// Conn is one end of a connection in memory. Unlike a net.Pipe its writes never wait, so that a slow
// reader cannot stop a writer who holds a mutex, and with it a bubble's time.
type Conn struct {
	in, out *stream
	peer    address
}

// stream is one direction of a connection.
type stream struct {
	mu        sync.Mutex
	unread    [][]byte // as written: one buffer would be copied as it grows
	awaited   bool     // a Read has found nothing
	ended     bool     // by its writer
	abandoned bool     // by its reader
	deadline  time.Time
	changed   chan struct{}
}

// Pipe returns both ends of a connection to the named peer.
func Pipe(peer string) (near, far *Conn) {
	there, back := &stream{changed: make(chan struct{}, 1)}, &stream{changed: make(chan struct{}, 1)}
	return &Conn{in: back, out: there, peer: address(peer)}, &Conn{in: there, out: back, peer: "client"}
}

func (s *stream) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f(); s.awaited {
		s.awaited = false
		select {
		case s.changed <- struct{}{}:
		default:
		}
	}
}

func (c *Conn) Read(p []byte) (int, error) {
	for {
		n, deadline, err := c.in.take(p)
		switch {
		case n > 0 || err != nil:
			return n, err
		case deadline.IsZero():
			<-c.in.changed
		default:
			timer := time.NewTimer(time.Until(deadline))
			select {
			case <-c.in.changed:
			case <-timer.C:
			}
			timer.Stop()
		}
	}
}

func (s *stream) take(p []byte) (n int, deadline time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.abandoned:
		err = net.ErrClosed
	case len(s.unread) > 0:
		for n < len(p) && len(s.unread) > 0 {
			copied := copy(p[n:], s.unread[0])
			if n, s.unread[0] = n+copied, s.unread[0][copied:]; len(s.unread[0]) == 0 {
				s.unread[0], s.unread = nil, s.unread[1:]
			}
		}
	case s.ended:
		err = io.EOF
	case !s.deadline.IsZero() && !time.Now().Before(s.deadline):
		err = os.ErrDeadlineExceeded
	default:
		s.awaited = true
	}
	return n, s.deadline, err
}

func (c *Conn) Write(p []byte) (n int, err error) {
	c.out.change(func() {
		switch {
		case c.out.ended:
			err = net.ErrClosed
		case c.out.abandoned: // as on a socket, the next read brings the news
			n = len(p)
		case len(p) > 0:
			n, c.out.unread = len(p), append(c.out.unread, bytes.Clone(p))
		}
	})
	return n, err
}

// CloseWrite lets the other end read what was written, and then io.EOF.
func (c *Conn) CloseWrite() error {
	c.out.change(func() { c.out.ended = true })
	return nil
}

// Close ends both directions.
func (c *Conn) Close() error {
	c.in.change(func() { c.in.abandoned = true })
	return c.CloseWrite()
}

// SetReadDeadline also applies to a Read that is waiting.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.in.change(func() { c.in.deadline = t })
	return nil
}

// SetDeadline is SetReadDeadline.
func (c *Conn) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

// SetWriteDeadline has nothing to limit.
func (c *Conn) SetWriteDeadline(time.Time) error { return nil }

// LocalAddr is the same for every connection.
func (c *Conn) LocalAddr() net.Addr { return address("local") }

// RemoteAddr is the name given to Pipe.
func (c *Conn) RemoteAddr() net.Addr { return c.peer }

type address string

func (address) Network() string  { return "memory" }
func (a address) String() string { return string(a) }
