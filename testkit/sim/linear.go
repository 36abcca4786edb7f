package sim

import (
	"errors"
	"slices"

	"github.com/anishathalye/porcupine"

	"github.com/tiercache/tiercache/tier"
)

// access is a read or a write of a register that holds a row's version.
type access struct {
	writes  bool
	version int
	missing bool // the read found no row
}

// checkLinearizable checks the Gets, Updates and transactions of a Strong cache. A row's history is checked up to
// the first thing that the promise leaves out: another kind of write, or a lock that may be lost.
func (c *checker) checkLinearizable() {
	if !c.plan.strong {
		return
	}
	for row := range rows {
		until, calls := c.linearUntil(row), []porcupine.Operation(nil)
		for _, w := range c.writes {
			if w.row == row && w.version > 0 && w.began.before(until) {
				calls = append(calls, porcupine.Operation{Input: access{writes: true, version: w.version}, Call: w.began.step, Return: w.ended.step})
			}
		}
		for _, r := range c.reads {
			if _, answered := c.versionOf(r); answered && r.by.cfg.Strong && r.kind != nested && r.kind != watched && r.row == row && r.ended.before(until) {
				seen := access{version: r.result.Value.Version, missing: errors.Is(r.err, tier.ErrNotFound)}
				calls = append(calls, porcupine.Operation{Input: seen, Call: r.began.step, Return: r.ended.step})
			}
		}
		c.counts["linearized call"] += len(calls)
		if !porcupine.CheckOperations(c.register(row), calls) {
			c.violate("Strong is linearizable", row, 0, span{ended: until}, "no order of its Gets and Updates explains what they saw")
		}
	}
}

func (c *checker) linearUntil(row int) moment {
	ends := []moment{never}
	for _, w := range c.writes {
		if w.row == row && w.version > 0 && (w.call != "Update" || !c.tookLock(w)) && (w.call != "Delete" || w.err != nil || !c.keptMark(w)) {
			ends = append(ends, w.began)
		}
	}
	for _, f := range c.faults {
		if f.harm == losesWrites {
			ends = append(ends, f.began)
		}
	}
	return slices.MinFunc(ends, func(a, b moment) int { return int(a.step - b.step) })
}

func (c *checker) register(row int) porcupine.Model {
	return porcupine.Model{
		Init: func() any { return 0 },
		Step: func(state, input, _ any) (bool, any) {
			switch current, a := state.(int), input.(access); {
			case a.writes:
				return true, a.version
			case a.missing:
				return !c.db.versions[row][current].exists, current
			default:
				return a.version == current, current
			}
		},
	}
}
