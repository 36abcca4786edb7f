package change

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// Outline is a rule as it is recorded in Redis, for other releases to compare with their own.
type Outline struct {
	Prefix  string   `json:"prefix"`
	Cache   string   `json:"cache"`
	Table   string   `json:"table"`
	Columns []string `json:"columns,omitempty"` // none for Whole
	Ignored []string `json:"ignored,omitempty"`
}

// Outlines is a set of rules.
type Outlines []Outline

// outline takes a cache that does not tell its prefix to have the given one.
func (r Rule) outline(prefix string) Outline {
	if home := r.target.traits().Home; home != nil {
		prefix = home.Prefix
	}
	return Outline{prefix, r.target.name(), r.table.String(), r.columns, r.ignored}
}

func (o Outline) text() string {
	return fmt.Sprintf("%q %q %q %q %q", o.Prefix, o.Cache, o.Table, o.Columns, o.Ignored)
}

// UnservedPlain is Unserved for the rules without a table. Any rule of a cache serves its plain messages.
func (s *Rules) UnservedPlain(prefix string, former Outlines) []Rule {
	return slices.DeleteFunc(slices.Clone(s.plain), func(r Rule) bool { return slices.ContainsFunc(former, r.outline(prefix).sameCache) })
}

// serves reports whether o has invalidated all that other would have.
func (o Outline) serves(other Outline) bool {
	heeded := func(column string) bool { return !slices.Contains(other.Ignored, column) }
	return o.sameCache(other) && o.Table == other.Table && slices.Equal(o.Columns, other.Columns) && !slices.ContainsFunc(o.Ignored, heeded)
}

func (o Outline) sameCache(other Outline) bool {
	return o.Prefix == other.Prefix && o.Cache == other.Cache
}

// Outlines returns the table rules, in an order that does not depend on the given one.
func (s *Rules) Outlines(prefix string) Outlines { return outlines(s.all, prefix) }

// OutlinesWithPlain is Outlines for a reader of messages, to which the rules without a table matter too.
func (s *Rules) OutlinesWithPlain(prefix string) Outlines {
	return outlines(slices.Concat(s.all, s.plain), prefix)
}

func outlines(rules []Rule, prefix string) (all Outlines) {
	for _, r := range rules {
		all = append(all, r.outline(prefix))
	}
	slices.SortFunc(all, func(a, b Outline) int { return cmp.Compare(a.text(), b.text()) })
	return slices.CompactFunc(all, func(a, b Outline) bool { return a.text() == b.text() })
}

// Unserved returns the table rules whose work a feed with the former rules has not done.
func (s *Rules) Unserved(prefix string, former Outlines) (unserved []Rule) {
	for _, r := range s.all {
		own := r.outline(prefix)
		if !slices.ContainsFunc(former, func(o Outline) bool { return o.serves(own) }) {
			unserved = append(unserved, r)
		}
	}
	return unserved
}

// ID is 16 hex digits, which two sets share exactly when they and the scope are the same.
func (all Outlines) ID(scope ...string) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", scope)
	for _, o := range all {
		fmt.Fprintln(hash, o.text())
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

// Replaces reports whether all looks like another release of former: it has one of its caches, or all of its tables.
func (all Outlines) Replaces(former Outlines) bool {
	shared := func(o Outline) bool { return slices.ContainsFunc(all, o.sameCache) }
	leftOut := func(o Outline) bool {
		return !slices.ContainsFunc(all, func(own Outline) bool { return own.Prefix == o.Prefix && own.Table == o.Table && o.Table != "" })
	}
	return slices.ContainsFunc(former, shared) || !slices.ContainsFunc(former, leftOut)
}

// TableNames returns the tables' names, without their databases or schemas.
func (all Outlines) TableNames() (names []string) {
	for _, o := range all {
		names = append(names, o.Table[strings.IndexByte(o.Table, '.')+1:])
	}
	return names
}

// Unrecorded returns the rules that a release which recorded none would have had: it knew neither Ignore nor Whole.
func (all Outlines) Unrecorded() (former Outlines) {
	for _, o := range all {
		if o.Ignored = nil; o.Columns != nil {
			former = append(former, o)
		}
	}
	return former
}

// Describe returns the text from which that release made its Redis key.
func (all Outlines) Describe() string {
	lines := make([]string, len(all))
	for i, o := range all {
		lines[i] = fmt.Sprintf("%q %q %q", o.Table, o.Columns, o.Cache)
	}
	slices.Sort(lines)
	return strings.Join(slices.Compact(lines), "\n")
}
