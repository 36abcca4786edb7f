package validity

import (
	"strings"

	"github.com/tiercache/tiercache/l2"
)

// Notes are records that tell every instance something. They have the form of a Clear, and void nothing,
// since no cache can have their names.

const largeSuffix = "#large"

// Knows reports whether a note has been recorded.
func (l *Ledger) Knows(note l2.Target) bool {
	name, _ := note.Cache()
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.caches[name].seq != 0
}

// LargeTarget is the note that the cache has large values.
func (j *Judge) LargeTarget() l2.Target { return l2.CacheTarget(j.Cache + largeSuffix) }

// HasLargeValues reports whether that has been recorded.
func (j *Judge) HasLargeValues() bool { return j.Knows(j.LargeTarget()) }

// AnyLargeValues reports whether any cache has them.
func (l *Ledger) AnyLargeValues() bool {
	return l.anyName(func(name string) bool { return strings.HasSuffix(name, largeSuffix) })
}

// RetainsTags reports whether some NoLoader cache of the fleet has tags.
func (l *Ledger) RetainsTags() bool {
	return l.anyName(func(name string) bool { return l2.CacheTarget(name).Retains() })
}

func (l *Ledger) anyName(matches func(string) bool) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for name := range l.caches {
		if matches(name) {
			return true
		}
	}
	return false
}
