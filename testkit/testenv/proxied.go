package testenv

import (
	"bufio"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// proxied is one connection across a link. Each direction has a goroutine that
// reads and timestamps frames and one that delivers them, so that a delay is
// paid once by a pipeline, not once by each command.
type proxied struct {
	link           *Link
	addr           string
	client, server net.Conn
	roundTrip      atomic.Uint64

	// Guarded by link.mu.
	class         Conns
	handshake     [][]string
	lastRoundTrip uint64
	unanswered    []exchange
	lostTraffic   bool // to Silence
	forgotten     bool // by SilenceOpen
	severed       bool
	drained       bool // the client has gone and its last request is sent
}

// exchange is a request that Redis has yet to answer.
type exchange struct {
	command Command
	heldBy  *Trap
}

func (c *proxied) run() {
	requests, replies := make(chan *frame, 1024), make(chan *frame, 1024)
	var pumps sync.WaitGroup
	pumps.Go(func() { c.readFrames(c.client, requests, c.noteRequest) })
	pumps.Go(func() { c.readFrames(c.server, replies, func(*frame) {}) })
	pumps.Go(func() {
		deliverFrames(requests, c.server, c.forwardRequest)
		c.link.mu.Lock()
		defer c.link.mu.Unlock()
		c.drained = true
		c.hangUpIfFinished()
	})
	pumps.Go(func() {
		deliverFrames(replies, c.client, c.forwardReply)
		// A silent link does not carry the news that the server has gone, either.
		if c.admit(&frame{arrived: time.Now()}, func() {}) {
			_ = c.client.Close()
		}
	})
	pumps.Wait()
	c.closeSockets()
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	delete(c.link.conns, c)
}

func (c *proxied) readFrames(from net.Conn, to chan<- *frame, note func(*frame)) {
	defer close(to)
	r := bufio.NewReader(from)
	for {
		f := new(frame)
		if f.read(r) != nil {
			return
		}
		f.arrived = c.link.carry(f)
		note(f)
		to <- f
	}
}

// deliverFrames writes what forward returns; forward must flush before it blocks.
// Write errors are ignored: the reader of that socket meets them too.
func deliverFrames(from <-chan *frame, to net.Conn, forward func(f *frame, flush func()) []byte) {
	w := bufio.NewWriter(to)
	flush := func() { _ = w.Flush() }
	for f := range from {
		_, _ = w.Write(forward(f, flush))
		if len(from) == 0 {
			flush()
		}
	}
}

// noteRequest learns from a request what the connection is for, and counts it.
func (c *proxied) noteRequest(f *frame) {
	if len(f.leaves) == 0 {
		return
	}
	f.command = parseCommand(f.leaves)
	f.command.Addr, f.command.endpoint, f.command.roundTrip = c.addr, &c.link.endpoint, c.roundTrip.Load()
	name := f.command.Name

	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	f.command.handshake = c.handshake
	switch {
	case c.class == sentinels:
		return
	case c.class == unclassified && slices.Contains([]string{"HELLO", "AUTH", "SELECT"}, name):
		c.handshake = append(c.handshake, f.leaves)
		return
	case c.class == unclassified && (name == "CLIENT" || name == "READONLY"):
		return
	case strings.HasSuffix(name, "SUBSCRIBE"):
		c.class = Subscriptions
	case c.class == unclassified:
		c.class = Commands
	}
	c.link.count(f, f.command.roundTrip != c.lastRoundTrip)
	c.lastRoundTrip = f.command.roundTrip
}

func (c *proxied) forwardRequest(f *frame, flush func()) []byte {
	if !c.admit(f, flush) {
		return nil
	}
	var trap *Trap
	c.link.mu.Lock()
	if c.class != sentinels && !c.link.endpoint.mustNotWait(f.command) {
		trap = c.link.takeTrap(f.command, holdRequest)
	}
	c.unanswered = append(c.unanswered, exchange{f.command, trap})
	c.link.mu.Unlock()
	if trap == nil {
		return f.raw
	}
	flush()
	if !trap.hold() {
		return nil
	}
	return encodeRequest(f.command.selfContained())
}

func (c *proxied) forwardReply(f *frame, flush func()) []byte {
	c.link.mu.Lock()
	channel, payload, isMessage := f.message()
	isMessage = isMessage && c.class == Subscriptions
	dropped := isMessage && c.link.dropsMessage(channel, payload)
	var trap *Trap
	if !isMessage {
		trap = c.noteReply(f)
	}
	c.link.mu.Unlock()

	if trap != nil {
		flush()
		close(trap.answered)
		if trap.kind == dropReply {
			c.link.mu.Lock()
			c.sever()
			c.link.mu.Unlock()
			trap.letGo()
		}
		if !trap.hold() {
			return nil
		}
	}
	if dropped || !c.admit(f, flush) {
		return nil
	}

	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	if c.class&(Commands|Subscriptions) != 0 {
		c.link.traffic.BytesReceived += len(f.raw)
	}
	if isMessage {
		c.link.traffic.Messages++
		c.link.traffic.MessageBytes += len(f.raw)
	}
	return f.raw
}

// noteReply pairs a reply with its request and returns the trap that wants it,
// if any. It needs link.mu.
func (c *proxied) noteReply(f *frame) *Trap {
	if len(c.unanswered) == 0 || f.raw[0] == '>' && c.class == Commands {
		return nil // pushed, not asked for
	}
	e := c.unanswered[0]
	c.unanswered, f.command = c.unanswered[1:], e.command
	c.hangUpIfFinished()
	if e.heldBy != nil {
		close(e.heldBy.answered)
	}
	if c.class == sentinels || c.link.endpoint.mustNotWait(e.command) {
		return nil
	}
	if f.raw[0] == '-' {
		code, _, _ := strings.Cut(f.leaves[0], " ")
		if slices.Contains([]string{"NOSCRIPT", "MOVED", "ASK", "TRYAGAIN"}, code) {
			return nil
		}
	}
	return c.link.takeTrap(e.command, holdReply, dropReply)
}

// admit waits out stalls and delays, and reports whether the frame gets through.
func (c *proxied) admit(f *frame, flush func()) bool {
	l := c.link
	for {
		l.mu.Lock()
		fault, changed := l.faults[c.class], l.changed
		switch {
		case l.endpoint.mustNotWait(f.command) && fault.mode != cutMode && !c.severed:
			l.mu.Unlock()
			return true
		case c.forgotten:
		case fault.mode == cutMode:
			c.sever()
		case fault.mode == silenceMode:
			c.lostTraffic = true
		}
		lost := c.severed || c.forgotten || c.lostTraffic
		l.mu.Unlock()
		if lost {
			return false
		}

		var due <-chan time.Time
		if fault.mode != stallMode {
			wait := l.endpoint.latency() + fault.delay - time.Since(f.arrived)
			if wait <= 0 {
				return true
			}
			due = time.After(wait)
		}
		flush()
		select {
		case <-due:
		case <-changed:
		case <-l.closed:
			return false
		}
	}
}

// sever closes the client's side. The server's side stays open for as long as a
// trap holds a request for it. It needs link.mu.
func (c *proxied) sever() {
	c.severed = true
	_ = c.client.Close()
}

// hangUpIfFinished closes the server's side once the client has gone, unless a
// trap awaits an answer. It needs link.mu.
func (c *proxied) hangUpIfFinished() {
	if c.drained && !slices.ContainsFunc(c.unanswered, func(e exchange) bool { return e.heldBy != nil }) {
		// Half a close lets Redis run what it has been sent. It then closes the rest.
		_ = c.server.(interface{ CloseWrite() error }).CloseWrite()
	}
}

func (c *proxied) closeSockets() {
	_ = c.client.Close()
	_ = c.server.Close()
}
