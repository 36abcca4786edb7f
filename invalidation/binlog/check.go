package binlog

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// logStatus is where the log ends, and what is kept out of it.
type logStatus struct {
	end           position
	only, ignored []string // databases
}

func (s server) status() (logStatus, error) {
	rows, err := s.query("SHOW MASTER STATUS")
	if hasCode(err, mysql.ER_PARSE_ERROR) { // MySQL 8.4 renamed it
		rows, err = s.query("SHOW BINARY LOG STATUS")
	}
	if err != nil {
		return logStatus{}, err
	}
	if len(rows) == 0 || len(rows[0]) < 4 {
		return logStatus{}, follow.Refuse("the server keeps no binary log: start it with log_bin and binlog_format=ROW")
	}
	offset, err := strconv.ParseUint(rows[0][1], 10, 32)
	list := func(text string) []string {
		return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r == ',' })
	}
	return logStatus{position{File: rows[0][0], Offset: uint32(offset)}, list(rows[0][2]), list(rows[0][3])}, err
}

// checkSettings refuses a server whose log would miss changed rows.
func (s server) checkSettings() (logStatus, error) {
	status, err := s.status()
	if err != nil {
		return status, err
	}
	settings, err := s.named(`SHOW GLOBAL VARIABLES WHERE Variable_name IN ('binlog_format', 'read_only', 'log_slave_updates', 'log_replica_updates')`)
	if err != nil {
		return status, err
	}
	if format, ok := settings["binlog_format"]; ok && format != "ROW" {
		return status, follow.Refuse("binlog_format is %s, which does not log the rows that change: set binlog_format=ROW", format)
	}
	if settings["read_only"] == "ON" && cmp.Or(settings["log_replica_updates"], settings["log_slave_updates"]) == "OFF" {
		return status, follow.Refuse("the server is read-only and does not log what it replicates: set log_slave_updates=ON, or follow the primary")
	}
	return status, nil
}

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
	events, hangUp, err := d.openLog(ctx, s.flavor(), status.end)
	defer hangUp()
	if err == nil {
		_, err = events.GetEvent(ctx)
	}
	return err
}

func (s server) checkRule(rule change.Rule, status logStatus) error {
	want := rule.Table()
	tables, err := s.query(`SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES
		WHERE LOWER(TABLE_NAME) = ? AND ? IN ('', LOWER(TABLE_SCHEMA)) AND TABLE_TYPE NOT LIKE '%VIEW'`, want.Name, want.Database)
	if err != nil {
		return err
	}
	problem := follow.Refuse("there is no table %s, or the user cannot see it: correct the rule (a view will not do), or GRANT SELECT on the table", want)
	for _, row := range tables { // one that fits is enough
		table := change.Table{Database: row[0], Name: row[1]}
		columns, err := s.layout(table)
		if err != nil {
			return err
		}
		database := strings.ToLower(table.Database)
		missing := slices.IndexFunc(rule.Columns(), func(name string) bool { return columns[name] == nil })
		switch {
		case missing >= 0:
			problem = follow.Refuse("table %s has no column %s: correct the rule, or GRANT SELECT on the column", table, rule.Columns()[missing])
		case slices.Contains(status.ignored, database), len(status.only) > 0 && !slices.Contains(status.only, database):
			problem = follow.Refuse("database %s is kept out of the binary log: change binlog_do_db or binlog_ignore_db", table.Database)
		default:
			return nil
		}
	}
	return problem
}
