package change

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// A feed that cannot tell which keys have changed clears the cache, which costs only loads. That would
// end every value of a NoLoader cache, so such a cache is kept, with a warning.

// Doubt is why a feed cannot tell which keys have changed.
type Doubt string

// The doubts.
const (
	Gap       Doubt = "the feed is new or has lost its place, so it may have missed changes"
	Altered   Doubt = "DDL may have changed rows without logging them"
	Unheard   Doubt = "the log does not carry the table's changes"
	Unread    Doubt = "a change could not be read"
	Unlogged  Doubt = "a statement may have changed rows without logging them"
	Unnamed   Doubt = "a change does not say which rows it concerns"
	Prepared  Doubt = "an XA transaction has committed, whose rows were invalidated when it was prepared"
	Partial   Doubt = "a part of the table was truncated"
	Snapshots Doubt = "a snapshot does not say which of its rows have changed"
)

// paced reports whether the doubt can come with every change, so that its clears need a Pacer.
func (d Doubt) paced() bool { return d != Gap && d != Altered && d != Partial }

// warnEvery is the least time between two warnings of one doubt about one cache.
const warnEvery = time.Minute

var (
	errCleared = errors.New("the whole cache is cleared")
	errKept    = errors.New("the cache has NoLoader, so it is not cleared, and the row's value stays")
)

// IsUnreadKey reports whether err is from Row, so that a batch with a logger has warned of it.
func IsUnreadKey(err error) bool { return errors.Is(err, errCleared) || errors.Is(err, errKept) }

// DoubtTable clears those caches of t that have a loader.
func (b *Batch) DoubtTable(t Table, why Doubt) {
	for r := range b.covering(t) {
		b.doubt(r.step, why, "table", r.table.String())
	}
}

// DoubtTables is DoubtTable for every table.
func (b *Batch) DoubtTables(why Doubt) {
	for _, r := range b.all {
		b.doubt(r.step, why)
	}
}

// DoubtRules is DoubtTable for just these rules.
func (b *Batch) DoubtRules(rules []Rule, why Doubt) {
	for _, r := range rules {
		b.doubt(r.step, why, "table", r.table.String())
	}
}

// DoubtAll clears every cache that has a loader, with or without a table.
func (b *Batch) DoubtAll(why Doubt) {
	for step := range b.steps {
		b.doubt(step, why)
	}
}

func (b *Batch) doubt(step int, why Doubt, about ...any) {
	cache := b.steps[step]
	switch traits := cache.traits(); {
	case !traits.NoLoader && why.paced():
		b.doubtStep(step)
	case !traits.NoLoader:
		b.at(step).addAll()
	case b.monitor.warningDue(cache, why):
		cmp.Or(b.logger, traits.Log).With("cache", cache.name()).With(about...).Warn(
			"tiercache: feed cannot tell which keys have changed, and keeps the values of a NoLoader cache (logged once a minute at most)",
			"reason", string(why))
	}
}

func (b *Batch) doubtStep(step int) {
	if b.doubted == nil {
		b.doubted = make([]bool, len(b.steps))
	}
	b.doubted[step] = true
}

func (b *Batch) clearDoubted() {
	for step, doubted := range b.doubted {
		if doubted {
			b.at(step).addAll()
		}
	}
	b.doubted = nil
}

// giveUp deals with a row whose key a rule cannot read.
func (b *Batch) giveUp(r *Rule, reason error) error {
	outcome, warning := errKept, "tiercache: feed keeps a NoLoader cache's value for each row whose key it cannot read (logged once)"
	if !r.target.traits().NoLoader {
		outcome, warning = errCleared, "tiercache: feed clears a whole cache for rows whose key it cannot read (logged once)"
		b.doubtStep(r.step)
	}
	if b.logger != nil { // else the caller is told
		b.warnOnce(r, warning, "reason", reason)
	}
	return fmt.Errorf("cache %q, table %s, %w (%w)", r.target.name(), r.table, reason, outcome)
}

func (b *Batch) warnOnce(r *Rule, warning string, about ...any) {
	if b.monitor.first(r, warning) {
		cmp.Or(b.logger, r.target.traits().Log, slog.Default()).With("cache", r.target.name(), "table", r.table.String()).Warn(warning, about...)
	}
}

// Widen replaces keys by clears of their caches, which take no memory. The keys of NoLoader caches stay.
func (b *Batch) Widen() {
	for step, p := range b.pending {
		if p != nil && p.size() > 0 && !b.steps[step].traits().NoLoader {
			p.addAll()
		}
	}
}

// Irreducible counts the keys that Widen would leave.
func (b *Batch) Irreducible() (n int) {
	for step, p := range b.pending {
		if p != nil && b.steps[step].traits().NoLoader {
			n += p.size()
		}
	}
	return n
}
