package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

const everyChange = "publish = 'insert, update, delete, truncate', publish_via_partition_root = false"

// hasSchemas is the first version that can publish a schema.
const hasSchemas = 150000

// publication is the follower's, and what it depends on.
type publication struct {
	OID       uint32 // 0 if it does not exist
	AlteredBy int64  // the transaction that last set its options
	AllTables bool
	// Complete means every kind of change, under each partition's own name: under the parent's, a
	// partition's TRUNCATE is not sent.
	Complete  bool
	Updates   bool   // or deletes, so that its tables need a replica identity
	Generated string // the kind of generated column that it carries, as attgenerated has it
	Database  string
	Version   int

	entries, schemas []uint32 // of FOR TABLES IN SCHEMA
}

func (s server) readPublication(ctx context.Context) (publication, error) {
	p, err := queryOne[publication](ctx, s, `SELECT coalesce(p.oid, 0), coalesce(p.xmin::text::bigint, 0), coalesce(puballtables, false),
		coalesce(pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot, true),
		coalesce(pubupdate OR pubdelete, false), coalesce(to_jsonb(p) ->> 'pubgencols', ''),
		current_database()::text, current_setting('server_version_num')::int
		FROM (SELECT) AS always LEFT JOIN pg_publication p ON pubname = $1`, s.publication)
	if err != nil || p.Version < hasSchemas {
		return p, err
	}
	schemas, err := query[struct{ Entry, Schema uint32 }](ctx, s, "SELECT oid, pnnspid FROM pg_publication_namespace WHERE pnpubid = $1", p.OID)
	for _, row := range schemas {
		p.entries, p.schemas = append(p.entries, row.Entry), append(p.schemas, row.Schema)
	}
	return p, err
}

func (p publication) problem(name string) error {
	if p.Complete {
		return nil
	}
	return follow.Refuse("the publication leaves out some changes: leave Options.Publication empty; or, if each of its tables has a replica identity, "+
		"run ALTER PUBLICATION %s SET (%s);", quote(name), everyChange)
}

// has reports whether t is among the publication's tables.
func (p publication) has(t table) bool { return t.Logged && (p.AllTables || t.Membership != 0) }

// harmless reports whether the application's writes go on if t is published. A partitioned table brings in its
// future partitions, which inherit a primary key but no other identity.
func (p publication) harmless(t table, f family) bool {
	if !t.Partitioned {
		return t.Logged && !p.breaksWrites(t)
	}
	return t.HasPrimaryKey && !slices.ContainsFunc(f.members, func(m table) bool { return !m.Partitioned && !p.harmless(m, f) })
}

// unpublished lists the tables that need to be added to the publication, and safely can.
func (c *catalog) unpublished() (names []string) {
	if c.publication.AllTables {
		return nil
	}
	adding := map[uint32]bool{}
	for _, f := range c.families {
		for _, t := range f.members {
			comesAlong := adding[t.OID] || slices.ContainsFunc(t.Ancestors, func(oid uint32) bool { return adding[oid] })
			if t.Membership == 0 && !comesAlong && c.publication.harmless(t, f) {
				adding[t.OID] = true
				names = append(names, "ONLY "+t.String())
			}
		}
	}
	return names
}

// publish makes the publication, or adds what it lacks, and returns the catalog as it then is.
func (s server) publish(ctx context.Context, c catalog) (catalog, error) {
	tables := c.unpublished()
	var sql string
	switch name, list := quote(s.publication), strings.Join(tables, ", "); {
	case tables != nil && c.publication.OID != 0:
		sql = fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE %s;", name, list)
	case tables != nil:
		sql = fmt.Sprintf("CREATE PUBLICATION %s FOR TABLE %s;", name, list)
	case c.publication.OID == 0 && c.problem == nil: // no table has a partition yet
		sql = fmt.Sprintf("CREATE PUBLICATION %s;", name)
	default:
		return c, nil
	}
	switch err := s.alter(ctx, sql); {
	case hasCode(err, lockNotAvailable):
		c.problem = cmp.Or(c.problem, fmt.Errorf("cannot publish %s yet: %w", strings.Join(tables, ", "), err))
		return c, nil
	case hasCode(err, insufficientPrivilege):
		c.problem = cmp.Or(c.problem, follow.Refuse("%w: as the owner of the tables, run %s", err, sql))
		return c, nil
	case hasCode(err, duplicateObject, uniqueViolation): // another follower has been first
	case err != nil:
		return c, err
	}
	return s.readCatalog(ctx)
}

// alter changes the publication. VACUUM and CREATE INDEX hold a lock that this needs, for long, and no change is
// read while it waits.
func (s server) alter(ctx context.Context, sql string) error {
	return s.exec(ctx, "SET LOCAL lock_timeout = '100ms'; "+sql)
}

func (s server) dropTables(entries []string) string {
	return fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE %s;", quote(s.publication), strings.Join(slices.Compact(slices.Sorted(slices.Values(entries))), ", "))
}
