package main

import (
	"bytes"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
)

const bus = "tier:#bus:0"

// A key is a marker, a number of eight digits, and any padding. So it can be found in the bytes that
// Redis sends, whatever the format of the messages.
const (
	marker   = "key-"
	shortKey = len(marker) + 8
)

func key(n int) string {
	return fmt.Sprintf("%s%08d%s", marker, n, strings.Repeat("x", *keyBytes-shortKey))
}

// ear notes when each key first reaches one listener, on any of its connections.
type ear struct {
	arrived []atomic.Int64 // by the key's number; 0 until then
	news    chan struct{}  // signalled after an arrival

	subscriptions atomic.Int64
}

// resubscribed is true of a Client that gave its subscription up, as it does when it is starved of
// processor time. It may have missed writes, so nothing waits for it.
func (e *ear) resubscribed() bool { return e.subscriptions.Load() > 1 }

func (f *fleet) newEar() *ear {
	e := &ear{arrived: make([]atomic.Int64, *timed), news: make(chan struct{}, 1)}
	f.ears = append(f.ears, e)
	return e
}

func (e *ear) dial() (net.Conn, error) {
	conn, err := net.Dial("tcp", *addr)
	if err != nil {
		return nil, err
	}
	return &tappedConn{TCPConn: conn.(*net.TCPConn), ear: e}, nil
}

// scan notes the keys that are whole in data.
func (e *ear) scan(data []byte, at int64) {
	for {
		i := bytes.Index(data, []byte(marker))
		if i < 0 || i+shortKey > len(data) {
			return
		}
		n, err := strconv.Atoi(string(data[i+len(marker) : i+shortKey]))
		if err == nil && n < len(e.arrived) && e.arrived[n].CompareAndSwap(0, at) {
			select {
			case e.news <- struct{}{}:
			default:
			}
		}
		data = data[i+len(marker):]
	}
}

// tappedConn shows an ear what crosses it.
type tappedConn struct {
	*net.TCPConn
	ear  *ear
	seen []byte // the last read, after enough of the one before to join a key that was split
}

func (c *tappedConn) Write(p []byte) (int, error) {
	if head := p[:min(len(p), 32)]; bytes.Contains(head, []byte("\nsubscribe\r")) && bytes.Contains(p, []byte(bus)) {
		c.ear.subscriptions.Add(1)
	}
	return c.TCPConn.Write(p)
}

func (c *tappedConn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	if *timed == 0 {
		return n, err
	}
	kept := copy(c.seen, c.seen[max(0, len(c.seen)-shortKey+1):])
	c.seen = append(c.seen[:kept], p[:n]...)
	c.ear.scan(c.seen, now())
	return n, err
}

// subscribe adds a listener that costs Redis as much as a Client's subscription, and only drains its socket.
func subscribe(e *ear) {
	conn, buffer := must(e.dial()), make([]byte, 32<<10)
	must(fmt.Fprintf(conn, "SUBSCRIBE %s\r\n", bus))
	must(conn.Read(buffer)) // the confirmation
	go func() {
		for {
			must(conn.Read(buffer))
		}
	}()
}

// lastArrivals waits for every timed key, and returns when each reached the last of the listeners.
func (f *fleet) lastArrivals() []int64 {
	last := make([]int64, *timed)
	// The newest key goes first, so that this work does not compete with the deliveries.
	for n := len(last) - 1; n >= 0; n-- {
		for _, e := range f.ears {
			if e.arrived[n].Load() == 0 {
				await("every listener to get every key", nap, func() bool { return e.arrived[n].Load() != 0 || e.resubscribed() })
			}
			last[n] = max(last[n], e.arrived[n].Load())
		}
	}
	return last
}
