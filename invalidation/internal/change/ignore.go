package change

import (
	"fmt"
	"slices"
)

// Changed returns the columns, in lower case, in which an update's new row may differ from its old one. known is
// false if the log lacks the old row. It is called only for a rule that ignores some.
type Changed func() (columns []string, known bool)

// Ignoring returns the rule, which then skips an update that changes only these columns.
func (r Rule) Ignoring(columns []string) Rule {
	if r.err != nil || r.target == nil {
		return r
	}
	r.ignored = slices.Clone(r.ignored)
	for _, column := range columns {
		r.ignored = append(r.ignored, unquote(column))
	}
	slices.Sort(r.ignored)
	r.ignored = slices.Compact(r.ignored)
	key := slices.IndexFunc(r.columns, r.ignores)
	switch {
	case r.table.Name == "":
		r.err = fmt.Errorf("cache %q has Ignore on a rule without a table: use it on Table or Whole", r.target.name())
	case len(columns) == 0 || r.ignores(""):
		r.err = fmt.Errorf("table %s is given Ignore(%q): name each column to ignore", r.table, columns)
	case key >= 0:
		r.err = fmt.Errorf("table %s ignores its key column %s, so a row that moves would stay under its old key: take it out of Ignore", r.table, r.columns[key])
	}
	return r
}

// Ignored returns the columns that the rule ignores, in lower case.
func (r Rule) Ignored() []string { return r.ignored }

func (r Rule) ignores(column string) bool { return slices.Contains(r.ignored, column) }

// skips reports whether an update changes nothing that the rule heeds.
func (b *Batch) skips(r *Rule, changed Changed) bool {
	if changed == nil || r.ignored == nil {
		return false
	}
	columns, known := changed()
	if !known {
		b.warnOnce(r, "tiercache: feed cannot apply Ignore, since an update came without its old row, and invalidates (logged once)",
			"remedy", "have the database log whole rows: REPLICA IDENTITY FULL, or binlog_row_image=FULL")
	}
	return known && !slices.ContainsFunc(columns, func(column string) bool { return !r.ignores(column) })
}
