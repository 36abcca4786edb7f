package testenv

import (
	"slices"
	"sync"
)

type trapKind uint8

const (
	holdRequest trapKind = iota
	holdReply
	dropReply
)

// Trap catches one command, the next that matches. What follows it on the same
// connection waits behind it; other connections carry on.
type Trap struct {
	link    *Link
	kind    trapKind
	matches []Match
	command Command

	caught, released, answered chan struct{}
	releaseOnce                sync.Once
}

// Hold catches a request before Redis sees it. Release delivers it, even if its
// client has closed the connection or the link has been cut meanwhile.
func (l *Link) Hold(matches ...Match) *Trap { return l.setTrap(holdRequest, matches) }

// HoldReply lets Redis run a command and catches the reply. It passes over
// NOSCRIPT, MOVED, ASK and TRYAGAIN, which mean that nothing ran.
func (l *Link) HoldReply(matches ...Match) *Trap { return l.setTrap(holdReply, matches) }

// DropReply is like HoldReply, but closes the connection in place of replying.
// By default go-redis then sends the command again.
func (l *Link) DropReply(matches ...Match) *Trap { return l.setTrap(dropReply, matches) }

// Capture notes a command that Redis ran, without holding anything, for Command.Replay.
func (l *Link) Capture(matches ...Match) *Trap {
	t := l.HoldReply(matches...)
	t.letGo()
	return t
}

func (l *Link) setTrap(kind trapKind, matches []Match) *Trap {
	t := &Trap{
		link: l, kind: kind, matches: matches,
		caught: make(chan struct{}), released: make(chan struct{}), answered: make(chan struct{}),
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.traps = append(l.traps, t)
	return t
}

// Caught is closed once the trap has its command: Eventually(t.Caught()).Should(BeClosed()).
func (t *Trap) Caught() <-chan struct{} { return t.caught }

// Answered is closed once Redis has replied to the caught command.
func (t *Trap) Answered() <-chan struct{} { return t.answered }

// Command returns what was caught, or the zero Command if nothing was.
func (t *Trap) Command() Command {
	t.link.mu.Lock()
	defer t.link.mu.Unlock()
	return t.command
}

// Release delivers what was caught, or disarms the trap. It may be called twice.
func (t *Trap) Release() {
	t.link.mu.Lock()
	t.link.traps = slices.DeleteFunc(t.link.traps, func(other *Trap) bool { return other == t })
	t.link.mu.Unlock()
	t.letGo()
}

func (t *Trap) letGo() { t.releaseOnce.Do(func() { close(t.released) }) }

// takeTrap disarms and returns the oldest trap that wants c, if any. It needs l.mu.
func (l *Link) takeTrap(c Command, kinds ...trapKind) *Trap {
	for i, t := range l.traps {
		if slices.Contains(kinds, t.kind) && matchesAll(t.matches, c) {
			l.traps = slices.Delete(l.traps, i, i+1)
			t.command = c
			return t
		}
	}
	return nil
}

// hold reports the catch and waits. It returns false if the link closed first.
func (t *Trap) hold() bool {
	close(t.caught)
	select {
	case <-t.released:
		return true
	case <-t.link.closed:
		return false
	}
}
