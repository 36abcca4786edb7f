// Package change turns changes to rows and tables into batches of cache invalidations.
// Every feed, whatever it reads, ends here.
package change

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/traits"
)

// Cache is what a rule needs of a cache.
type Cache[K comparable] interface {
	Name() string
	Delete(ctx context.Context, keys ...K) error
	Clear(ctx context.Context) error
}

// Table names a table. Names match in any letter case, because servers differ on that and a
// needless invalidation is harmless.
type Table struct {
	Database string // empty: unknown, or any
	Schema   string // PostgreSQL's, which a rule may give in place of the database
	Name     string
}

func (t Table) String() string { return strings.TrimPrefix(t.Database+"."+t.Name, ".") }

// Rule ties the rows of a table to the keys of a cache.
type Rule struct {
	table   Table    // zero: plain messages only
	columns []string // none: any change clears the cache
	ignored []string // sorted
	target  target
	step    int // its place in Rules.steps
	err     error
}

// CacheRule returns a rule with no table.
func CacheRule[K comparable](cache Cache[K]) Rule {
	if v := reflect.ValueOf(cache); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return Rule{err: errors.New("the cache is nil: create it before its rules")}
	}
	if traits.Of(cache).Derived {
		return Rule{err: fmt.Errorf("cache %q is derived, so a feed would reach it on one instance only: give rules to the caches that it reads, and it follows them", cache.Name())}
	}
	form, err := keys.For[K]()
	if err != nil {
		return Rule{err: err}
	}
	return Rule{target: &typed[K]{cache, traits.Of(cache), keyReader[K]{form, strings.Split(form.Describe(), ",")}}}
}

// WholeRule returns a rule that clears cache at any change to table.
func WholeRule[K comparable](cache Cache[K], table string) Rule {
	r := CacheRule(cache)
	if r.err != nil {
		return r
	}
	parts := strings.Split(table, ".")
	for i := range parts {
		parts[i] = unquote(parts[i])
	}
	r.table.Name = parts[len(parts)-1]
	if len(parts) == 2 {
		r.table.Database = parts[0]
	}
	if len(parts) > 2 || slices.Contains(parts, "") || strings.ContainsAny(table, "*%") {
		r.err = fmt.Errorf(`%q is not the name of a table: write "table" or "database.table", one rule for each`, table)
	}
	return r
}

// TableRule returns a rule for table, whose columns make up the key of cache.
func TableRule[K comparable](cache Cache[K], table string, columns []string) Rule {
	r := WholeRule(cache, table)
	if r.err != nil {
		return r
	}
	for _, column := range columns {
		r.columns = append(r.columns, unquote(column))
	}
	if leaves := r.target.parts(); len(columns) != len(leaves) || slices.Contains(r.columns, "") {
		r.err = fmt.Errorf("table %s is given the key columns %q, but the key of cache %q is (%s): name one column for each part, in order",
			table, columns, r.target.name(), strings.Join(leaves, ", "))
	}
	return r
}

func unquote(name string) string { return strings.ToLower(strings.Trim(name, " \t`\"")) }

// Table returns the rule's table, in lower case.
func (r Rule) Table() Table { return r.table }

// Columns returns the rule's key columns, in lower case. A Whole rule has none.
func (r Rule) Columns() []string { return r.columns }

// CheckCase is for a key column in which the database ignores letter case. It returns an error unless the cache
// has one spelling of each key too. A cache that does not tell is trusted.
func (r Rule) CheckCase(table, column string) error {
	i, cache := slices.Index(r.columns, column), r.target.traits()
	if i < 0 || cache.Home == nil || cache.Normalized || !strings.HasSuffix(" "+r.target.parts()[i], " string") {
		return nil
	}
	return fmt.Errorf("column %s of table %s ignores case, so other spellings of a key would never be invalidated: "+
		"give cache %q a Normalize, such as strings.ToLower", column, table, r.target.name())
}

// Covers reports whether t is in the database or schema that the rule names, if it names one.
func (r Rule) Covers(t Table) bool {
	in := r.table.Database
	return in == "" || t.Database == "" && t.Schema == "" || strings.EqualFold(in, t.Database) || strings.EqualFold(in, t.Schema)
}

// Rules is a checked, unchanging list of rules.
type Rules struct {
	all     []Rule // those with a table
	plain   []Rule
	byTable map[string][]Rule
	// steps are the caches in the order in which they are invalidated. One comes again if another's
	// rule lies between two of its own.
	steps    []target
	monitors *monitors
	syncers  *syncers
}

// NewRules checks rules and indexes them.
func NewRules(rules []Rule) (*Rules, error) {
	if len(rules) == 0 {
		return nil, errors.New("no rules: give at least one")
	}
	s := &Rules{byTable: map[string][]Rule{}, monitors: &monitors{}, syncers: newSyncers()}
	for i, r := range rules {
		if r.err != nil {
			return nil, fmt.Errorf("rule %d: %w", i+1, r.err)
		}
		if r.target == nil {
			return nil, fmt.Errorf("rule %d is empty: make it with Table, Whole or Plain", i+1)
		}
		if known := slices.IndexFunc(s.steps, r.target.same); known >= 0 {
			r.target = s.steps[known]
		}
		if len(s.steps) == 0 || s.steps[len(s.steps)-1] != r.target {
			s.steps = append(s.steps, r.target)
		}
		r.step = len(s.steps) - 1
		if r.table.Name != "" {
			s.all = append(s.all, r)
			s.byTable[r.table.Name] = append(s.byTable[r.table.Name], r)
		} else {
			s.plain = append(s.plain, r)
		}
	}
	return s, nil
}

// Valid reports whether s came from NewRules.
func (s *Rules) Valid() bool { return s != nil && len(s.steps) > 0 }

// WithTables returns the rules that name a table.
func (s *Rules) WithTables() []Rule { return s.all }

// Watches reports whether some rule covers t.
func (s *Rules) Watches(t Table) bool {
	return slices.ContainsFunc(s.byTable[strings.ToLower(t.Name)], func(r Rule) bool { return r.Covers(t) })
}

func (s *Rules) covering(t Table) iter.Seq[*Rule] {
	return func(yield func(*Rule) bool) {
		rules := s.byTable[strings.ToLower(t.Name)]
		for i := range rules {
			if rules[i].Covers(t) && !yield(&rules[i]) {
				return
			}
		}
	}
}
