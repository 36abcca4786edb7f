package l1

import (
	"math"
	"sync/atomic"
)

const (
	// A use loses half its weight in this many ticks. One passes whenever tickShare hundredths of the limit
	// have been added, so a half-life is about six times the store's size in misses.
	halfLife  = 64
	tickShare = 9

	// maxLead caps a score at eight uses, so that a former favourite soon gives way, and a hit of a
	// present one has nothing to write.
	maxLead = 3 * halfLife
)

// score is how often and how lately a key was used, as one number: the tick at which the weight of its
// uses will have faded to that of one. A single use scores the present tick, and each doubling adds a
// half-life. So scores age without being visited.
//
// They wrap round. One that is left alone for a thousand half-lives looks recent for a few.
type score uint16

// moment is the present tick, and in its upper half the highest score that there can be.
type moment uint32

func (m moment) now() score     { return score(m & math.MaxUint16) }
func (m moment) ceiling() score { return score(m >> scoreShift) }

// beats reports whether a is the higher score. Neither may be from after m.
func (m moment) beats(a, b score) bool { return m.ceiling()-a < m.ceiling()-b }

// withUse adds a use to a score.
func (m moment) withUse(s score) score {
	higher, lower := m.ceiling()-s, m.ceiling()-m.now() // as distances below the ceiling
	if higher > lower {
		higher, lower = lower, higher
	}
	if gap := int(lower - higher); gap < len(gains) {
		higher -= min(higher, score(gains[gap]))
	}
	return m.ceiling() - higher
}

// gains is what a score gains by taking in one that is so many ticks lower.
var gains = func() (table [8 * halfLife]uint8) {
	for gap := range table {
		table[gap] = uint8(math.Round(halfLife * math.Log2(1+math.Exp2(-float64(gap)/halfLife))))
	}
	return table
}()

// ticker keeps a store's time, which only misses move. Hits read it without a lock.
type ticker struct{ present atomic.Uint32 }

func (t *ticker) load() moment { return moment(t.present.Load()) }

func (t *ticker) advance(ticks score) {
	m := t.load()
	t.set(m.now()+ticks, m.ceiling()+ticks)
}

// countRepeats lets scores rise above the present. Until a store is full they only say when a key was last
// used, so that one which never fills up writes to an entry once, not for each of its first eight hits.
func (t *ticker) countRepeats() {
	now := t.load().now()
	t.set(now, now+maxLead)
}

func (t *ticker) set(now, ceiling score) { t.present.Store(uint32(ceiling)<<scoreShift | uint32(now)) }
