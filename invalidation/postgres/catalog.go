package postgres

import (
	"cmp"
	"context"
	_ "embed"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

//go:embed catalog.sql
var catalogSQL string

// catalog is how the rules' tables stand in the database.
type catalog struct {
	publication publication
	rules       []change.Rule
	families    []family
	guarded     []family      // those whose writes the follower answers for
	unheard     []change.Rule // those whose tables can change unseen
	// problem is why some rule cannot be served: a refusal, or a lock that keeps its table unpublished.
	problem error
}

// family is a rule's table, and the tables whose rows a query of it returns.
type family struct {
	table   change.Table
	members []table // the table itself first
}

// table is a row of catalog.sql.
type table struct {
	Root, OID     uint32
	File          uint32
	Schema, Name  string
	Partitioned   bool // so it has no rows of its own
	HadChildren   bool // it may have lost them again
	Logged        bool
	HasPrimaryKey bool
	Ancestors     []uint32 // of a partition
	AttachedBy    []int64  // the transactions that gave it and its ancestors their parents; while detached, it may have changed unseen
	Membership    int64    // the oid of the publication's entry for it, an ancestor or their schema; 0 if there is none
	Entries       []string // how ALTER PUBLICATION names the entries that take it in, apart from its schema's
	Filtered      bool     // its own leaves out rows or columns
	Columns       []attribute
}

type attribute struct {
	Number, Type, Modifier int64
	AlteredBy              int64 // the transaction that last changed its definition
	Name                   string
	Generated              string // attgenerated: empty, or how it is
	NotNull, InIdentity    bool
}

func (t table) String() string { return quote(t.Schema, t.Name) }

func (t table) column(name string) (attribute, bool) {
	i := slices.IndexFunc(t.Columns, func(a attribute) bool { return strings.ToLower(a.Name) == name })
	if i < 0 {
		return attribute{}, false
	}
	return t.Columns[i], true
}

func (f family) isNamedBy(rule change.Rule) bool {
	return strings.ToLower(f.table.Name) == rule.Table().Name && rule.Covers(f.table)
}

// readFamilies returns those that may have one of the names, and all in a publication that followers made.
func (s server) readFamilies(ctx context.Context, p publication, names []string) (families []family, err error) {
	tables, err := query[table](ctx, s, catalogSQL, names, p.OID, p.entries, p.schemas, s.givenPublication == "")
	for _, t := range tables {
		if t.OID == t.Root {
			families = append(families, family{table: change.Table{Database: p.Database, Schema: t.Schema, Name: t.Name}})
		}
		last := &families[len(families)-1]
		last.members = append(last.members, t)
	}
	return families, err
}

func (s server) readCatalog(ctx context.Context) (c catalog, err error) {
	if c.publication, err = s.readPublication(ctx); err != nil {
		return c, err
	}
	c.rules = s.Rules.WithTables()
	var names []string
	for _, rule := range c.rules {
		names = append(names, rule.Table().Name)
	}
	candidates, err := s.readFamilies(ctx, c.publication, names)
	if err != nil {
		return c, err
	}
	for _, rule := range c.rules {
		c.problem = cmp.Or(c.problem, c.match(rule, candidates))
	}
	c.problem = cmp.Or(c.problem, c.publication.problem(s.publication))
	if c.guarded = candidates; s.givenPublication != "" {
		c.guarded = c.families
	}
	return c, nil
}

// match adds the families that a rule names, and returns what is wrong with them. One with the rule's
// columns is enough, since a name without a schema may also match a stranger.
func (c *catalog) match(rule change.Rule, candidates []family) (problem error) {
	absent := follow.Refuse("there is no table %s in database %s: correct the rule (a view will not do)", rule.Table(), c.publication.Database)
	found, heard := false, c.publication.Complete
	for _, f := range candidates {
		if !f.isNamedBy(rule) {
			continue
		}
		root := f.members[0]
		if i := slices.IndexFunc(rule.Columns(), func(name string) bool { _, ok := root.column(name); return !ok }); i >= 0 {
			absent = follow.Refuse("table %s has no column %s: correct the rule", root, rule.Columns()[i])
			continue
		}
		found, heard = true, heard && !slices.ContainsFunc(f.members, c.leavesOut)
		if !slices.ContainsFunc(c.families, func(known family) bool { return known.table == f.table }) {
			c.families = append(c.families, f)
		}
		problem = cmp.Or(problem, c.checkIdentity(f, rule))
	}
	if !found || !heard {
		c.unheard = append(c.unheard, rule)
	}
	if !found {
		return absent
	}
	return problem
}

// leavesOut reports whether some changes to t's own rows are not sent.
func (c *catalog) leavesOut(t table) bool {
	return t.Filtered || !t.Partitioned && !c.publication.has(t)
}
