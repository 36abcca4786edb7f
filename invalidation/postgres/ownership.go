package postgres

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A fleet's publication has the fleet's name, unless it was inherited from the release that recorded no rules. That
// one cannot be renamed, since a slot looks it up by name at each place in the log. So the first fleet to inherit it
// claims it in its comment, which outlasts Redis and the rules, and any other that could alter it makes its own.

const (
	localName   = namePrefix + "local" // of the publication that LocalOnly followers share, and the beginning of their slots'
	claimPhrase = "Read by the slots "
)

var (
	madeName  = regexp.MustCompile(`^` + namePrefix + `([0-9a-f]{16}|local)$`)
	claim     = regexp.MustCompile(claimPhrase + `(` + namePrefix + `[0-9a-f]{16})`)
	fleetSlot = regexp.MustCompile(`^(` + namePrefix + `[0-9a-f]{16})_`)
)

// made is a publication that followers have made, or that was made on their advice.
type made struct {
	OID           uint32
	Name, Comment string
	Owned         bool // by this user
	NeedsIdentity bool // it has tables, and publishes their updates or deletes
}

// claimant is the fleet that has inherited p, if one has said so.
func (p made) claimant() string {
	if found := claim.FindStringSubmatch(p.Comment); found != nil {
		return found[1]
	}
	return ""
}

func (p made) isOf(fleet string) bool { return cmp.Or(p.claimant(), p.Name) == fleet }

// holdings are what the feeds have in the database.
type holdings struct {
	publications []made
	slots        []string
}

func (s server) readPublications(ctx context.Context) ([]made, error) {
	all, err := query[made](ctx, s, `SELECT oid, pubname::text, coalesce(obj_description(oid, 'pg_publication'), ''), pg_has_role(pubowner, 'USAGE'),
		(pubupdate OR pubdelete) AND EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid) FROM pg_publication p ORDER BY oid`)
	return slices.DeleteFunc(all, func(p made) bool { return !madeName.MatchString(p.Name) }), err
}

func (s server) readHoldings(ctx context.Context) (h holdings, err error) {
	if h.publications, err = s.readPublications(ctx); err != nil {
		return h, err
	}
	slots, err := queryOne[struct{ Names []string }](ctx, s,
		"SELECT ARRAY(SELECT slot_name::text FROM pg_replication_slots WHERE database = current_database())")
	h.slots = slots.Names
	return h, err
}

// isRead reports whether p has a slot of its fleet's, or of the release that made it.
func (h holdings) isRead(p made) bool {
	return slices.ContainsFunc(h.slots, func(slot string) bool {
		return slot == p.Name || strings.HasPrefix(slot, cmp.Or(p.claimant(), p.Name)+"_")
	})
}

// mayBeInherited reports whether p may be read by a fleet whose user cannot claim it. That shows only in its having a
// slot and no publication.
func (h holdings) mayBeInherited(p made) bool {
	return p.claimant() == "" && p.Name != localName && slices.ContainsFunc(h.slots, func(slot string) bool {
		fleet := fleetSlot.FindStringSubmatch(slot)
		return fleet != nil && !slices.ContainsFunc(h.publications, func(other made) bool { return other.isOf(fleet[1]) })
	})
}

// withPublication is withServer for the fleet's publication. oid is that of a position's, or 0.
func (d *database) withPublication(ctx context.Context, oid uint32, use func(server) error) error {
	return d.withServer(ctx, func(s server) (err error) {
		switch {
		case d.givenPublication != "":
			s.publication = d.givenPublication
		case d.Alone:
			s.publication = localName
		default:
			if s.publication, err = s.findPublication(ctx, oid); err != nil {
				return err
			}
		}
		return use(s)
	})
}

func (s server) findPublication(ctx context.Context, oid uint32) (name string, err error) {
	all, err := s.readPublications(ctx)
	if err != nil {
		return "", err
	}
	all = slices.DeleteFunc(all, func(p made) bool { return p.Owned && p.claimant() != "" && !p.isOf(s.fleetName) })
	for _, fits := range []func(made) bool{
		func(p made) bool { return p.OID == oid },
		func(p made) bool { return p.Name == s.unrecordedName() },
		func(p made) bool { return p.Name == s.fleetName },
		func(p made) bool { return p.isOf(s.fleetName) },
	} {
		if i := slices.IndexFunc(all, fits); i >= 0 {
			return all[i].Name, s.claim(ctx, all[i])
		}
	}
	return s.fleetName, nil
}

// claim does nothing unless p is inherited. Of two claims at once the last stands, and the other fleet moves to a
// publication of its own at its next start.
func (s server) claim(ctx context.Context, p made) error {
	if p.Name != s.unrecordedName() || p.claimant() != "" || !p.Owned {
		return nil
	}
	comment := strings.TrimSpace(p.Comment + " " + claimPhrase + s.fleetName + "_*")
	return s.alter(ctx, fmt.Sprintf("COMMENT ON PUBLICATION %s IS %s;", quote(p.Name), literal(comment)))
}

// unrecordedName is that of both the slot and the publication, in the release that recorded no rules.
func (d *database) unrecordedName() string { return slotOf(d.UnrecordedKey()) }
