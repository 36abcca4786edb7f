package binlog

import (
	"slices"
	"strings"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// ancestry is the foreign keys through which a change to one table reaches the rules' tables. InnoDB follows
// them below the log, which so has only the row that began it. Its tables are folded.
type ancestry struct {
	tables   []change.Table                // the keys of keysOf, as the server spells them
	keysOf   map[change.Table][]foreignKey // by child: each of the rules' tables, and each of their ancestors
	children map[change.Table][]foreignKey // by parent
	// hidden are the ancestors that the user may not see, so that their own parents are unknown.
	hidden []change.Table
	// logged is set if the server logs the rows that its foreign keys change. They then matter only to a write that is
	// logged as a statement.
	logged bool
}

func folded(t change.Table) change.Table {
	return change.Table{Database: strings.ToLower(t.Database), Name: strings.ToLower(t.Name)}
}

func (s server) ancestry(rules *change.Rules) (*ancestry, error) {
	a := &ancestry{keysOf: map[change.Table][]foreignKey{}, children: map[change.Table][]foreignKey{}}
	var err error
	if a.logged, err = s.logsCascades(); err != nil {
		return a, err
	}
	var next []change.Table
	for _, rule := range rules.WithTables() {
		tables, err := s.tablesOf(rule)
		if err != nil {
			return nil, err
		}
		next = append(next, tables...)
	}
	for ; len(next) > 0; next = next[1:] {
		table := next[0]
		if _, seen := a.keysOf[folded(table)]; seen {
			continue
		}
		keys, hidden, err := s.foreignKeys(table)
		if err != nil {
			return nil, err
		}
		if hidden && !a.logged {
			a.hidden = append(a.hidden, table)
		}
		a.tables, a.keysOf[folded(table)] = append(a.tables, table), keys
		for _, key := range keys {
			a.children[folded(key.parent)] = append(a.children[folded(key.parent)], key)
			next = append(next, key.parent)
		}
	}
	return a, nil
}

// isParent reports whether the rows of t may change others that are not logged.
func (a *ancestry) isParent(t change.Table) bool {
	return !a.logged && len(a.children) > 0 && a.children[folded(t)] != nil
}

// family returns t and every table that a change to it can reach.
func (a *ancestry) family(t change.Table) []change.Table {
	found := []change.Table{folded(t)}
	for i := 0; i < len(found); i++ {
		for _, key := range a.children[found[i]] {
			if child := folded(key.child); !slices.Contains(found, child) {
				found = append(found, child)
			}
		}
	}
	return found
}

// hasHidden reports whether t descends from a hidden table.
func (a *ancestry) hasHidden(t change.Table) bool {
	return slices.ContainsFunc(a.hidden, func(hidden change.Table) bool { return a.reaches(hidden, t) })
}

func (a *ancestry) reaches(from, to change.Table) bool {
	return slices.Contains(a.family(from), folded(to))
}
