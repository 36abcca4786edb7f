package l1

import "math/bits"

const (
	historyPerEntry = 3
	historyWays     = 4
)

// history remembers the scores of keys that have left a store. A key takes the place of the lowest
// score in one set, picked by its hash. The zero history remembers nothing.
type history [][historyWays]departure

type departure struct {
	fingerprint uint16 // 0: free
	score       score
}

func newHistory(entries int) history { return make(history, entries*historyPerEntry/historyWays+1) }

func (h history) setOf(hash uint64) []departure {
	if len(h) == 0 {
		return nil
	}
	i, _ := bits.Mul64(hash<<16, uint64(len(h))) // without the fingerprint's bits
	return h[i][:]
}

func (h history) add(hash uint64, s score, m moment) {
	var lowest *departure
	set := h.setOf(hash)
	for i := range set {
		if set[i].fingerprint == 0 {
			lowest = &set[i]
			break
		}
		if lowest == nil || m.beats(lowest.score, set[i].score) {
			lowest = &set[i]
		}
	}
	if lowest != nil {
		*lowest = departure{fingerprint(hash), s}
	}
}

// take returns the score that hash left with, and forgets it.
func (h history) take(hash uint64) (s score, remembered bool) {
	set := h.setOf(hash)
	for i, d := range set {
		if d.fingerprint == fingerprint(hash) {
			set[i] = departure{}
			return d.score, true
		}
	}
	return 0, false
}

func fingerprint(hash uint64) uint16 { return uint16(hash>>48) | 1 }
