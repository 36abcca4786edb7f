package l1

const (
	// In hundredths of the limit:
	probationShare = 10
	transientShare = 10
	minWindowShare = 1
	maxWindowShare = 79
	marginShare    = 5 // how far beyond either side of the line a miss still counts as narrow
	leapShare      = 20

	// How many times its own cost a narrow miss moves the line. A tie goes to the main part, whose
	// evictions also cost hits long after the margin has forgotten them.
	growStep   = 2
	shrinkStep = 3

	minRound = 100 // misses; fewer would be noise
)

// shares divides the limit among the parts of a store. A large window suits keys that are used in
// bursts, and a small one steady favourites and loops, so the line between the window and the
// protected part moves towards whichever side has more narrow misses.
type shares struct {
	limit, window, probation, transients int64
	tick                                 int64 // the cost that is added in one

	// The keys that last left each side. One that is asked for again would have been a hit, had its
	// side been a little larger.
	leftWindow, leftMain margin

	round round
}

// round is a run of misses that cost as much as the limit.
type round struct {
	cost       int64
	misses     uint64
	reachable  uint64 // misses that the widest window would have spared
	hitsBefore uint64
}

func newShares(limit int64) shares {
	return shares{
		limit: limit, tick: max(1, percent(limit, tickShare)), window: max(1, percent(limit, minWindowShare)),
		probation: percent(limit, probationShare), transients: percent(limit, transientShare),
	}
}

func (s *shares) widen(by int64) {
	s.window += min(by, max(1, percent(s.limit, maxWindowShare))-s.window)
}

// missed learns from a key that has just been added.
func (s *shares) missed(hash uint64, cost int64) (roundIsOver bool) {
	switch {
	case s.leftWindow.take(hash):
		s.widen(growStep * cost)
	case s.leftMain.take(hash):
		s.window = max(s.window-shrinkStep*cost, 1, percent(s.limit, minWindowShare))
	}
	s.round.misses++
	s.round.cost += cost
	return s.round.cost >= s.limit && s.round.misses >= minRound
}

// returned learns from a key that has come back, so many ticks after its last use.
func (s *shares) returned(ticks score) {
	if int64(ticks) < (percent(s.limit, maxWindowShare)-s.window)/s.tick {
		s.round.reachable++
	}
}

// endRound catches keys that all come back after much the same delay, too long for the margin to see. The
// line leaps only if that would gain clearly more hits than the whole store had, so it cannot lose by it.
func (s *shares) endRound(hits uint64) {
	if r := s.round; r.reachable > hits-r.hitsBefore+r.misses/10 {
		s.widen(percent(s.limit, leapShare))
	}
	s.round = round{hitsBefore: hits}
}

// margin remembers, roughly, the last keys that were added: each overwrites an earlier one, picked
// by its hash.
type margin []uint16

func newMargin(entries int) margin { return make(margin, percent(int64(entries), marginShare)+1) }

func (m margin) add(hash uint64) {
	if len(m) > 0 {
		m[hash%uint64(len(m))] = fingerprint(hash)
	}
}

// take reports whether hash is remembered, and forgets it.
func (m margin) take(hash uint64) bool {
	if len(m) == 0 || m[hash%uint64(len(m))] != fingerprint(hash) {
		return false
	}
	m[hash%uint64(len(m))] = 0
	return true
}

// percent does not overflow.
func percent(n, share int64) int64 { return n/100*share + n%100*share/100 }
