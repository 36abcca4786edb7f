package postgres

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// An update or a delete logs only the replica identity of the old row. On a published table without one, they fail.

func (t table) hasIdentity() bool {
	return slices.ContainsFunc(t.Columns, func(a attribute) bool { return a.InIdentity })
}

// withholds reports whether the server refuses to update a published table whose identity has the column.
func (p publication) withholds(a attribute) bool {
	const refusesGeneratedIdentity = 180000
	return p.Version >= refusesGeneratedIdentity && a.Generated != "" && a.Generated != p.Generated
}

// breaksWrites reports whether updates and deletes of t's own rows fail while it is published.
func (p publication) breaksWrites(t table) bool {
	withheld := func(a attribute) bool { return a.InIdentity && p.withholds(a) }
	return !t.Partitioned && t.Logged && (!t.hasIdentity() || slices.ContainsFunc(t.Columns, withheld))
}

// checkIdentity refuses a family whose log would not have the key columns of each changed row.
func (c *catalog) checkIdentity(f family, rule change.Rule) error {
	var fault string
	var remedies []string
	for _, t := range f.members {
		switch {
		case t.Filtered:
			return follow.Refuse("the publication leaves out rows or columns of %s: add the table without WHERE or a column list", t)
		case t.Partitioned:
			continue
		case !t.Logged:
			return follow.Refuse("table %s is unlogged or foreign, so its changes are not replicated: "+
				"if it is unlogged, and can be locked while it is rewritten, run ALTER TABLE %[1]s SET LOGGED;", t)
		}
		own := ""
		for _, name := range rule.Columns() {
			if a, _ := t.column(name); a.Generated != "" {
				return follow.Refuse("column %s of %s is generated, so it is not replicated: key the cache by an ordinary column", name, t)
			} else if !a.InIdentity {
				own = fmt.Sprintf("the replica identity of %s lacks column %s, so an update or a delete would not name the key", f.members[0], name)
			}
		}
		if own == "" && c.publication.breaksWrites(t) {
			own = fmt.Sprintf("the replica identity of %s is missing or has a generated column, so its updates would fail if it were published", t)
		}
		if own == "" {
			continue
		}
		remedy := c.publication.identityFor(t, c.rulesOf(f))
		if remedy == "" {
			return follow.Refuse("%s: give %s a unique index on NOT NULL columns that has the key columns and no generated one, "+
				"and name it in REPLICA IDENTITY USING INDEX", own, t)
		}
		fault, remedies = own, append(remedies, remedy)
	}
	if remedies != nil {
		return follow.Refuse("%s: one statement at a time, run %s", fault, strings.Join(remedies, " "))
	}
	return nil
}

func (c *catalog) rulesOf(f family) []change.Rule {
	return slices.DeleteFunc(slices.Clone(c.rules), func(r change.Rule) bool { return !f.isNamedBy(r) })
}

// identityFor returns the SQL that gives t an identity for all the rules, or nothing if none is safe. An index
// comes first, since FULL logs the whole old row at every update.
func (p publication) identityFor(t table, rules []change.Rule) string {
	var columns []string
	fits := t.hasIdentity() && !p.breaksWrites(t)
	for _, a := range t.Columns {
		if a.InIdentity || slices.ContainsFunc(rules, func(r change.Rule) bool { return slices.Contains(r.Columns(), strings.ToLower(a.Name)) }) {
			columns, fits = append(columns, quote(a.Name)), fits && a.NotNull && !p.withholds(a)
		}
	}
	needsOldRow := slices.ContainsFunc(rules, func(r change.Rule) bool { return r.Ignored() != nil })
	switch fullIsSafe := !slices.ContainsFunc(t.Columns, p.withholds); {
	case fullIsSafe && (needsOldRow || !fits):
		return fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY FULL;", t)
	case !fits:
		return ""
	}
	list := strings.Join(columns, ", ")
	index := quote(fmt.Sprintf("identity_%08x_%s", crc32.ChecksumIEEE([]byte(t.Name+list)), t.Name))
	return fmt.Sprintf("CREATE UNIQUE INDEX CONCURRENTLY %s ON %s (%s); ALTER TABLE %[2]s REPLICA IDENTITY USING INDEX %[1]s;", index, t, list)
}
