package postgres

import (
	"context"
	"fmt"

	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// protect takes out of the publication the tables whose writes it makes fail, as after a migration has dropped a
// primary key. It returns the catalog as it then is.
func (s server) protect(ctx context.Context, c catalog) (catalog, error) {
	victim, entries := c.harmed()
	own := s.givenPublication == ""
	var err error
	switch {
	case entries != nil && (own || c.publication.Updates): // one that only has inserts harms nothing, and may have other readers
		err = s.unpublish(ctx, c, victim, entries)
	case victim != "" && c.publication.Updates:
		c.problem = follow.Refuse("updates of %s fail, since publication %s takes it in with its whole schema or database: give it a replica identity",
			victim, quote(s.publication))
		return c, nil
	case victim == "" && own && !c.publication.Complete:
		err = s.alter(ctx, fmt.Sprintf("ALTER PUBLICATION %s SET (%s);", quote(s.publication), everyChange))
	default:
		return c, nil
	}
	switch {
	case hasCode(err, insufficientPrivilege, lockNotAvailable) && entries != nil && c.publication.Updates:
		c.problem = follow.Refuse("updates of %s fail while it is published without a replica identity (%w): give it one, or as the publication's owner run %s",
			victim, err, s.dropTables(entries))
		return c, nil
	case hasCode(err, insufficientPrivilege, lockNotAvailable):
		return c, nil
	case err != nil && !hasCode(err, undefinedObject): // else another follower has been first
		return c, err
	}
	return s.readCatalog(ctx)
}

func (s server) unpublish(ctx context.Context, c catalog, victim string, entries []string) error {
	err := s.alter(ctx, s.dropTables(entries))
	if hasCode(err, lockNotAvailable) && s.givenPublication == "" && c.publication.Updates {
		// The table is locked, perhaps while its next index is built. This needs no lock on it.
		err = s.alter(ctx, fmt.Sprintf("ALTER PUBLICATION %s SET (publish = 'insert');", quote(s.publication)))
	}
	if err == nil {
		s.Logger.WarnContext(ctx, "tiercache: postgres follower has unpublished a table whose updates would fail, "+
			"and clears its caches every few seconds until it has a replica identity again", "table", victim)
	}
	return err
}

// harmed names a published table whose writes fail, and returns the publication's entries for all such tables.
func (c *catalog) harmed() (victim string, entries []string) {
	for _, f := range c.guarded {
		for _, t := range f.members {
			if c.publication.has(t) && c.publication.breaksWrites(t) {
				victim, entries = t.String(), append(entries, t.Entries...)
			}
		}
	}
	return victim, entries
}
