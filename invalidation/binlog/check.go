package binlog

import (
	"context"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// Check also refuses rules that could never match, which would otherwise fail in silence, and a
// user who may not read the log.
func (d *database) Check(ctx context.Context, _ position) error {
	return d.withServer(ctx, func(s server) error { return d.check(ctx, s) })
}

func (d *database) check(ctx context.Context, s server) error {
	status, err := s.checkSettings()
	if err != nil {
		return err
	}
	for _, rule := range d.Rules.WithTables() {
		if err := s.checkRule(rule, status); err != nil {
			return err
		}
	}
	if err := d.checkAncestors(ctx, s, status); err != nil {
		return err
	}
	if err := d.checkVisibility(ctx, s); err != nil {
		return err
	}
	events, hangUp, err := d.openLog(ctx, s.flavor(), status.end)
	defer hangUp()
	if err == nil {
		_, err = events.GetEvent(ctx)
	}
	return err
}

// tablesOf returns the tables that a rule covers, and that the user can see.
func (s server) tablesOf(rule change.Rule) (found []change.Table, err error) {
	rows, err := s.query(`SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES
		WHERE LOWER(TABLE_NAME) = ? AND ? IN ('', LOWER(TABLE_SCHEMA)) AND TABLE_TYPE NOT LIKE '%VIEW'`, rule.Table().Name, rule.Table().Database)
	for _, row := range rows {
		found = append(found, change.Table{Database: row[0], Name: row[1]})
	}
	return found, err
}

// checkRule is content with one table that fits, since a rule without a database may cover others by chance.
func (s server) checkRule(rule change.Rule, status logStatus) error {
	tables, err := s.tablesOf(rule)
	if err != nil {
		return err
	}
	problem := follow.Refuse("there is no table %s, or the user cannot see it: correct the rule (a view will not do), or GRANT SELECT on the table", rule.Table())
	fits := false
	for _, table := range tables {
		columns, err := s.layout(table)
		if err != nil {
			return err
		}
		named := slices.Concat(rule.Columns(), rule.Ignored())
		if missing := slices.IndexFunc(named, func(name string) bool { return columns[name] == nil }); missing >= 0 {
			problem = follow.Refuse("table %s has no column %s: correct the rule, or GRANT SELECT on the column", table, named[missing])
			continue
		}
		if !status.logs(table) {
			problem = follow.Refuse("database %s is kept out of the binary log: change binlog_do_db or binlog_ignore_db %s", table.Database, onHosted)
			continue
		}
		if err := checkCase(rule, table, columns); err != nil {
			return err
		}
		fits = true
	}
	if fits {
		return nil
	}
	return problem
}

func checkCase(rule change.Rule, table change.Table, columns layout) error {
	for _, name := range rule.Columns() {
		if !columns[name].ignoresCase() {
			continue
		}
		if err := rule.CheckCase(table.String(), name); err != nil {
			return follow.Refuse("%w (the column's collation is %s)", err, columns[name].collation)
		}
	}
	return nil
}

func (s logStatus) logs(t change.Table) bool {
	database := strings.ToLower(t.Database)
	return !slices.Contains(s.ignored, database) && (len(s.only) == 0 || slices.Contains(s.only, database))
}

// checkVisibility warns of a MySQL that cannot always tell when readers see a commit.
func (d *database) checkVisibility(ctx context.Context, s server) error {
	if s.flavor() == mysql.MariaDBFlavor {
		return nil
	}
	settings, err := s.named(`SHOW GLOBAL VARIABLES WHERE Variable_name = 'gtid_mode'`)
	if err == nil && settings["gtid_mode"] != "ON" {
		d.Logger.WarnContext(ctx, "tiercache: while commits overlap without a pause, the binlog follower invalidates each row twice, and Sync takes a second or more",
			"remedy", "turn on gtid_mode, by the steps in MySQL's manual for a running server "+onHosted)
	}
	return err
}

// checkAncestors warns of the tables whose cascades cannot be followed in full.
func (d *database) checkAncestors(ctx context.Context, s server, status logStatus) error {
	ancestry, err := s.ancestry(d.Rules)
	if err != nil {
		return err
	}
	for _, table := range ancestry.hidden {
		d.Logger.WarnContext(ctx, "tiercache: binlog follower cannot see a table's foreign keys, so cascades clear whole caches or are missed",
			"table", table.String(), "remedy", "GRANT SELECT ON "+quoteTable(table)+" to the feed's user")
	}
	for parent := range ancestry.children {
		if ancestry.isParent(parent) && !status.logs(parent) {
			d.Logger.WarnContext(ctx, "tiercache: binlog follower misses the cascades of a table that is kept out of the log",
				"table", parent.String(), "remedy", "change binlog_do_db or binlog_ignore_db")
		}
	}
	return nil
}
