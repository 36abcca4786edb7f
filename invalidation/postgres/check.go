package postgres

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// Check refuses a server, a user or a rule with which following could not work. It publishes the
// rules' tables, since only trying tells whether the user may.
func (d *database) Check(ctx context.Context, from position) error {
	return d.withPublication(ctx, from.Origin.Publication, func(s server) error {
		settings, err := s.checkSettings(ctx)
		if err != nil {
			return err
		}
		replication, err := d.connectForReplication(ctx)
		if err != nil {
			return err
		}
		hangUp(ctx, replication)
		if err := s.checkTables(ctx); err != nil {
			return err
		}
		if settings.unlimited() && !d.Alone {
			d.Logger.WarnContext(ctx, "tiercache: max_slot_wal_keep_size is unlimited, so the follower's slot is temporary, lest it fill the disk, "+
				"and each takeover clears the feed's caches", "remedy", "set that parameter to what the disk can spare; "+
				"on a server of your own: ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf();")
		}
		return nil
	})
}

func (s server) checkTables(ctx context.Context) error {
	c, err := s.readCatalog(ctx)
	if err == nil {
		c, err = s.protect(ctx, c)
	}
	if err = cmp.Or(err, c.problem); err != nil { // before anything is published
		return err
	}
	if err := s.checkColumns(ctx, c); err != nil {
		return err
	}
	if c, err = s.publish(ctx, c); err == nil && hasCode(c.problem, lockNotAvailable) {
		return nil // the follower tries again, and serves the other tables meanwhile
	}
	return cmp.Or(err, c.problem)
}

type settings struct {
	Version                      int
	Standby, RoomForSlot         bool
	WALLevel, Senders, SlotLimit string
	SynchronousStandbys          string
}

func (is settings) unlimited() bool { return is.SlotLimit == "-1" }

func (s server) checkSettings(ctx context.Context) (settings, error) {
	const oldestVersion = 130000
	is, err := queryOne[settings](ctx, s, `SELECT current_setting('server_version_num')::int, pg_is_in_recovery(),
		(SELECT count(*) FROM pg_replication_slots WHERE NOT starts_with(slot_name::text, $1)) < current_setting('max_replication_slots')::int,
		current_setting('wal_level'), current_setting('max_wal_senders'), coalesce(current_setting('max_slot_wal_keep_size', true), ''),
		current_setting('synchronous_standby_names')`, s.slot)
	switch {
	case err != nil:
	case is.Version < oldestVersion:
		err = follow.Refuse("the server is older than PostgreSQL 13: upgrade it")
	case is.Standby:
		err = follow.Refuse("the server is a standby: give the primary in Options.URL, or all hosts with target_session_attrs=primary")
	case is.WALLevel != "logical":
		err = follow.Refuse("wal_level is %s: on a hosted server set the parameter wal_level to logical (on RDS and Aurora rds.logical_replication to 1, "+
			"on Cloud SQL cloudsql.logical_decoding to on), or else run ALTER SYSTEM SET wal_level = logical; and restart the server", is.WALLevel)
	case is.Senders == "0":
		err = follow.Refuse("max_wal_senders is 0: on a hosted server raise that parameter, or else run ALTER SYSTEM SET max_wal_senders = 10; and restart the server")
	case !is.RoomForSlot:
		err = follow.Refuse("there is no room for a replication slot: raise max_replication_slots, or drop one that nobody needs with pg_drop_replication_slot. " +
			"pg_replication_slots lists them; a test or a retired feed leaves an inactive tiercache_ one, unless it calls postgres.Remove")
	case mayBeChosen(is.SynchronousStandbys, s.connection.RuntimeParams["application_name"]):
		err = follow.Refuse("synchronous_standby_names is %q, which could make commits wait for the follower while it waits for them: "+
			"list the standbys by name, and not by the follower's application_name", is.SynchronousStandbys)
	}
	return is, err
}

// mayBeChosen reports whether a setting such as `ANY 1 (a, "b")` takes in a connection of that name.
func mayBeChosen(standbys, name string) bool {
	listed := strings.FieldsFunc(standbys, func(r rune) bool { return strings.ContainsRune("(),", r) })
	return slices.ContainsFunc(listed, func(standby string) bool {
		standby = strings.Trim(strings.TrimSpace(standby), `"`)
		return standby == "*" || strings.EqualFold(standby, name)
	})
}
