package postgres

import (
	"context"
	_ "embed"
	"strings"

	"github.com/jackc/pglogrepl"

	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

//go:embed mark.sql
var markSQL string

var markSQLWithSchemas = strings.Replace(markSQL, "-- From 15:", "", 1)

// Mark notes where the log ends now. A commit before it may have been DDL, which only the catalog shows. Reading
// all of that for every Sync would cost the server too much, so a digest tells when to.
func (r *reader) Mark(ctx context.Context) (follow.Mark, error) {
	var members, roots []uint32
	var names []string
	for _, f := range r.catalog.families {
		roots, names = append(roots, f.members[0].OID), append(names, f.table.Name)
		for _, t := range f.members {
			members = append(members, t.OID)
		}
	}
	sql := markSQL
	if r.catalog.publication.Version >= hasSchemas {
		sql = markSQLWithSchemas
	}
	now, err := queryOne[struct {
		End    pglogrepl.LSN
		Digest string
	}](ctx, r.server, sql, members, names, r.catalog.publication.OID, roots)
	switch {
	case err != nil:
	case now.Digest != r.digest:
		r.digest, err = now.Digest, r.readDDL(ctx)
	default:
		r.doubtUnheard()
	}
	return follow.Mark{Passed: func() bool { return r.at.LSN >= now.End }}, err
}
