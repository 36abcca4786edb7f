package testenv

import (
	"slices"
	"sync/atomic"
	"time"
)

// Conns says which connections a fault strikes. A new connection is struck only
// by All until its first command after the handshake shows what it is for.
type Conns uint8

const (
	// Commands are the connections that have not subscribed.
	Commands Conns = 1 << iota
	// Subscriptions are the connections that have, from the SUBSCRIBE on.
	Subscriptions
	sentinels
	unclassified

	// All is every connection, those to sentinels included.
	All = Commands | Subscriptions | sentinels | unclassified
)

type faultMode uint8

const (
	passMode faultMode = iota
	cutMode
	silenceMode
	stallMode
)

type fault struct {
	mode  faultMode
	delay time.Duration
}

// Cut closes the connections and refuses new ones. Like every fault, it replaces
// the one they had and lasts until Heal.
func (l *Link) Cut(which Conns) { l.setFault(which, fault{mode: cutMode}) }

// Silence swallows traffic both ways and leaves sockets open. A TCP stream has no
// holes, so a connection that lost anything is closed when the silence ends.
func (l *Link) Silence(which Conns) { l.setFault(which, fault{mode: silenceMode}) }

// Stall holds traffic both ways. Heal delivers it, even if its sender has given up.
func (l *Link) Stall(which Conns) { l.setFault(which, fault{mode: stallMode}) }

// Delay makes traffic take d longer each way, so a round trip takes 2d longer.
func (l *Link) Delay(which Conns, d time.Duration) { l.setFault(which, fault{delay: d}) }

// SilenceOpen silences the connections that are open now, as a firewall that
// forgot them would. New ones work. Heal does not undo it.
func (l *Link) SilenceOpen(which Conns) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.conns {
		if c.class&which != 0 {
			c.forgotten = true
		}
	}
}

// Heal ends every fault and message filter. Traps stay as they are.
func (l *Link) Heal() {
	l.endStarving()
	l.mu.Lock()
	l.filters, l.bandwidth = nil, 0
	l.mu.Unlock()
	l.setFault(All, fault{})
}

func (l *Link) setFault(which Conns, f fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, class := range []Conns{Commands, Subscriptions, sentinels, unclassified} {
		if class&which != 0 {
			l.faults[class] = f
		}
	}
	for c := range l.conns {
		if c.class&which != 0 && !c.forgotten && (f.mode == cutMode || c.lostTraffic && f.mode != silenceMode) {
			c.sever()
		}
	}
	close(l.changed)
	l.changed = make(chan struct{})
}

// MessageFilter drops some pub/sub messages.
type MessageFilter struct {
	link    *Link
	match   func(channel, payload string) bool
	dropped atomic.Int64
}

// DropMessages silently drops the pub/sub messages that match, on their way to
// this link's subscribers. The others pass. match must not block or call the Link.
func (l *Link) DropMessages(match func(channel, payload string) bool) *MessageFilter {
	f := &MessageFilter{link: l, match: match}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.filters = append(l.filters, f)
	return f
}

// Dropped counts the messages dropped so far.
func (f *MessageFilter) Dropped() int { return int(f.dropped.Load()) }

// Stop lets the messages pass again.
func (f *MessageFilter) Stop() {
	f.link.mu.Lock()
	defer f.link.mu.Unlock()
	f.link.filters = slices.DeleteFunc(f.link.filters, func(other *MessageFilter) bool { return other == f })
}

// dropsMessage needs l.mu.
func (l *Link) dropsMessage(channel, payload string) bool {
	for _, f := range l.filters {
		if f.match(channel, payload) {
			f.dropped.Add(1)
			return true
		}
	}
	return false
}
