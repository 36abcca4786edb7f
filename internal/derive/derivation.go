package derive

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet/roster"
)

// maxSources is how many keys one value may read.
const maxSources = 100_000

// Derivation is one computation of a derived value, and what it read. It implements copies.Basis.
type Derivation struct {
	graph      *Graph
	retract    func(copies.Basis) // takes its value out of L1
	void       atomic.Bool
	unanswered atomic.Int32 // reads that have failed, or are under way
	renewAt    atomic.Int64

	mu      sync.Mutex
	groups  []*reads // one for each cache that was read
	sources int
	ended   bool // it records no more
	refusal error
}

// Begin returns a Derivation that is ready to record.
func (g *Graph) Begin(retract func(copies.Basis)) *Derivation {
	return &Derivation{graph: g, retract: retract}
}

// Void reports whether something that was read has changed.
func (d *Derivation) Void() bool { return d.void.Load() }

// Valid reports whether no Clear, tag deletion or gap in the bus has touched what was read.
func (d *Derivation) Valid() bool {
	touched := slices.ContainsFunc(d.allGroups(), func(g *reads) bool { return !g.valid() })
	return !touched && !d.Void() // a void one may have no groups left
}

// RestsOn reports whether any key that was read, directly or through other derived values, is one of the chosen.
func (d *Derivation) RestsOn(chosen func(source *Source, text string, tags []string) bool) bool {
	return d.restsOn(chosen, map[*Derivation]bool{})
}

func (d *Derivation) restsOn(chosen func(*Source, string, []string) bool, visited map[*Derivation]bool) bool {
	visited[d] = true
	for _, g := range d.allGroups() {
		for e := range g.all {
			it := e.item.Load()
			if it == nil || chosen(g.source, e.text, it.Tags()) {
				return true
			}
			if below, derived := it.Basis().(*Derivation); derived && !visited[below] && below.restsOn(chosen, visited) {
				return true
			}
		}
	}
	return d.Void() // so it may have no groups left
}

// Incomplete reports whether a read has failed or not finished, so that nobody can tell when the value changes.
func (d *Derivation) Incomplete() bool { return d.unanswered.Load() > 0 }

// RenewAt is when the first source is due for renewal, as of the last Term.
func (d *Derivation) RenewAt() clock.Time { return clock.Time(d.renewAt.Load()) }

// End stops the recording. It returns what the value's items carry, or why a read was refused.
//
// The edges stay for as long as anything holds that: L1, a pin, or a value derived from this one.
func (d *Derivation) End() (*copies.Extra, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ended = true
	for _, g := range d.groups {
		g.recording = nil
	}
	extra := &copies.Extra{Basis: d}
	runtime.AddCleanup(extra, func(unheld weak.Pointer[Derivation]) { // weak, since d leads to L1 and so to extra
		if d := unheld.Value(); d != nil {
			d.Release()
		}
	}, weak.Make(d))
	return extra, d.refusal
}

// Release frees the edges of a value that will not be served again.
func (d *Derivation) Release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, g := range d.groups {
		g.unlink()
	}
	d.groups, d.ended = nil, true
}

func (d *Derivation) allGroups() []*reads {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.groups
}

// Term is for how long sources vouch for a value.
type Term struct {
	Until      clock.Time
	renewAt    clock.Time
	Membership *roster.Membership // set if any source is Strong
}

func (t Term) and(other Term) Term {
	return Term{min(t.Until, other.Until), min(t.renewAt, other.renewAt), cmp.Or(t.Membership, other.Membership)}
}

// Term is how long all that was read will be served as it is. That may be no time at all.
func (d *Derivation) Term(now clock.Time) Term {
	term := Term{Until: clock.Never, renewAt: clock.Never}
	for _, g := range d.allGroups() {
		term = term.and(g.term(now))
	}
	if term.renewAt <= now { // renewing has not helped
		term.renewAt = term.Until
	}
	d.renewAt.Store(int64(term.renewAt))
	return term
}

// Recheck says which sources are read again.
type Recheck int

// The rechecks.
const (
	Lapsed Recheck = iota // those that L1 would no longer serve
	Due                   // those, after renewing the ones that soon will not be
	All
)

// Reread reads sources again, and voids the Derivation if any has changed or cannot be read.
func (d *Derivation) Reread(ctx context.Context, which Recheck) {
	for _, g := range d.allGroups() {
		if !d.Void() {
			g.reread(ctx, which)
		}
	}
}
