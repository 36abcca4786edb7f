package testenv

import "slices"

// Traffic is what a link's clients have sent, whether or not it arrived, and what
// they were given. Handshakes and talk with sentinels are left out.
type Traffic struct {
	RoundTrips, Commands     int
	BytesSent, BytesReceived int
	// Messages counts pub/sub messages, and MessageBytes their share of BytesReceived.
	Messages, MessageBytes int
}

// Traffic returns the totals since the link was made.
func (l *Link) Traffic() Traffic {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.traffic
}

// Recorder lists some of the commands that Traffic counts.
type Recorder struct {
	link     *Link
	matches  []Match
	commands []Command
}

// Record lists the matching commands from now on. Use it to count one
// operation's cost without the heartbeats around it.
func (l *Link) Record(matches ...Match) *Recorder {
	r := &Recorder{link: l, matches: matches}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recorders = append(l.recorders, r)
	return r
}

// Commands returns the commands so far, in order.
func (r *Recorder) Commands() []Command {
	r.link.mu.Lock()
	defer r.link.mu.Unlock()
	return slices.Clone(r.commands)
}

// RoundTrips counts the round trips that carried those commands.
func (r *Recorder) RoundTrips() int {
	seen := map[uint64]bool{}
	for _, c := range r.Commands() {
		seen[c.roundTrip] = true
	}
	return len(seen)
}

// count needs l.mu.
func (l *Link) count(request *frame, newRoundTrip bool) {
	if newRoundTrip {
		l.traffic.RoundTrips++
	}
	l.traffic.Commands++
	l.traffic.BytesSent += len(request.raw)
	for _, r := range l.recorders {
		if matchesAll(r.matches, request.command) {
			r.commands = append(r.commands, request.command)
		}
	}
}
