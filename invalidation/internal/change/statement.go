package change

import (
	"cmp"
	"iter"
	"slices"
)

// Effect is a set of things that an SQL statement can do to a table.
type Effect uint8

// The effects.
const (
	// Replaces is DDL that removes, swaps or rewrites rows without logging them.
	Replaces Effect = 1 << iota
	// Writes is DML, logged as a statement in place of its rows.
	Writes
	// Reorders is DDL that keeps the rows and moves their columns.
	Reorders
	// Unlinks is DDL that may drop a foreign key.
	Unlinks
)

// doubt tells the writes, which may come in floods, from DDL.
func (e Effect) doubt() Doubt {
	if e&Writes != 0 {
		return Unlogged
	}
	return Altered
}

// Statement puts in doubt the tables on which sql, run in database, may have one of the effects.
func (b *Batch) Statement(database, sql string, effects Effect) {
	all := words(sql)
	// Only at the start: what follows a ';' may be the inside of a string, under another sql_mode.
	if table, ok := truncated(all); ok && effects&Replaces != 0 {
		b.Truncate(table.table(database))
		_, all = cut(all, ";")
	}
	for statement := range statements(all) {
		effect, names := classify(statement)
		if effect&effects != 0 {
			for _, w := range names {
				b.DoubtTable(w.table(database), effect.doubt())
			}
		}
		if dropped := droppedDatabase(statement); dropped != "" {
			for _, r := range b.all {
				if r.Covers(Table{Database: dropped}) {
					b.doubt(r.step, Altered, "table", r.table.String())
				}
			}
		}
	}
}

// Affected returns the tables on which sql, run in database, may have one of the effects, whether or not a rule
// names them. Other words of the statement may be among them.
func Affected(database, sql string, effects Effect) (tables []Table) {
	for statement := range statements(words(sql)) {
		if effect, names := classify(statement); effect&effects != 0 {
			for _, w := range names {
				tables = append(tables, w.table(database))
			}
		}
	}
	return tables
}

// statements yields those that have run, which the ones in a program's body have not.
func statements(all []word) iter.Seq[[]word] {
	return func(yield func([]word) bool) {
		for len(all) > 0 {
			var s []word
			s, all = cut(all, ";")
			if !yield(s) || len(s) > 0 && s[0].is("create", "alter") && isProgram(s) {
				return
			}
		}
	}
}

func (w word) table(database string) Table {
	return Table{Database: cmp.Or(w.qualifier, database), Name: w.text}
}

// truncated returns the table of a TRUNCATE that names one.
func truncated(all []word) (table word, ok bool) {
	s, _ := cut(all, ";")
	if begins(s, "set", "statement") {
		_, s = cut(s, "for")
	}
	if !begins(s, "truncate") || slices.ContainsFunc(s, func(w word) bool { return w.is(",", "only", "partition") }) {
		return word{}, false
	}
	if s = s[1:]; begins(s, "table") {
		s = s[1:]
	}
	if len(s) == 0 {
		return word{}, false
	}
	return s[0], true
}

// classify returns what a statement does, and the words that may name the tables it does it to.
func classify(s []word) (Effect, []word) {
	if begins(s, "set", "statement") { // MariaDB: SET STATEMENT x=y FOR ...
		_, s = cut(s, "for")
	}
	if len(s) < 2 {
		return 0, nil
	}
	switch verb, rest := s[0], s[1:]; {
	case verb.is("insert", "replace", "update", "delete", "load", "with"):
		return Writes, rest
	case verb.is("truncate", "rename", "repair", "import"), verb.is("drop") && rest[0].is("table", "tables"):
		return Replaces, rest
	case begins(s, "create", "or", "replace", "table"):
		return Replaces, tableNames(s)
	case verb.is("alter") && rest[0].is("table", "online", "ignore"):
		return alteration(s), tableNames(s)
	}
	return 0, nil
}

func alteration(s []word) (effect Effect) {
	for i, w := range s {
		var next word
		if i+1 < len(s) {
			next = s[i+1]
		}
		switch {
		case w.is("drop") && next.is("foreign", "constraint"):
			effect |= Unlinks
		case w.is("drop", "rename") && next.is("index", "key", "primary", "check", "default"):
		case w.is("drop", "rename", "modify", "change", "convert", "truncate", "exchange", "discard", "import", "ignore", "repair"):
			effect |= Replaces
		case w.is("first", "after"):
			effect |= Reorders
		}
	}
	return effect
}

// tableNames picks the words that stand where DDL names a table, and so leaves out columns.
func tableNames(s []word) (names []word) {
	for i, w := range s[1:] {
		if s[i].is("table", "exists", "rename", "to", "as") {
			names = append(names, w)
		}
	}
	return names
}

func droppedDatabase(s []word) string {
	for _, kind := range []string{"database", "schema"} {
		switch {
		case len(s) > 2 && begins(s, "drop", kind):
			return s[len(s)-1].text
		case len(s) > 4 && begins(s, "create", "or", "replace", kind):
			return s[4].text
		}
	}
	return ""
}

func isProgram(s []word) bool {
	head, _ := cut(s, "table")
	return slices.ContainsFunc(head, func(w word) bool { return w.is("procedure", "function", "trigger", "event", "package") })
}

func begins(s []word, keywords ...string) bool {
	return len(s) >= len(keywords) && slices.EqualFunc(s[:len(keywords)], keywords, func(w word, k string) bool { return w.is(k) })
}

func cut(s []word, keyword string) (before, after []word) {
	if i := slices.IndexFunc(s, func(w word) bool { return w.is(keyword) }); i >= 0 {
		return s[:i], s[i+1:]
	}
	return s, nil
}
