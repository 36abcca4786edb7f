package l1

// squatters are the entries that got their places for nothing while a store first filled up: those of
// the first half that have had no hit. They give way to any newcomer, even one never seen before.
// The second half does not, so that a loop which begins with the store still finds something in it.
type squatters struct {
	below    score
	patience int // how many weak entries in a row may be no squatters, before all are taken to have gone
}

// squattersAt is for a store that has just filled up.
func squattersAt(m moment) squatters {
	const halfAFilling = 50/tickShare + 1 // rounded up
	return squatters{below: m.now() - halfAFilling, patience: maxSearch}
}

func (q *squatters) remain() bool { return q.patience > 0 }

// include judges a weak entry.
func (q *squatters) include(weak state, m moment) bool {
	if q.remain() && weak&served == 0 && m.beats(q.below, weak.score()) {
		q.patience = maxSearch
		return true
	}
	q.patience = max(q.patience-1, 0)
	return false
}
