package binlog

import (
	"regexp"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// action is what a foreign key does to the child's rows.
type action int

const (
	restricts action = iota
	cascades
	setsNull
)

// foreignKey is one that changes its child's rows. Its columns are in lower case.
type foreignKey struct {
	child, parent       change.Table
	columns, referenced []string
	onDelete, onUpdate  action
}

const quotedName = "`(?:[^`]|``)+`"

var (
	names      = regexp.MustCompile(quotedName)
	constraint = regexp.MustCompile(strings.ReplaceAll(
		`(?m)^  CONSTRAINT NAME FOREIGN KEY \(((?:NAME|[, ])+)\) REFERENCES (NAME(?:\.NAME)?) \(((?:NAME|[, ])+)\)(.*)$`, "NAME", quotedName))
)

// foreignKeys reads them from SHOW CREATE TABLE, since MariaDB's information_schema hides their actions from
// a user who has only SELECT. hidden is set if the user may not see the table.
func (s server) foreignKeys(child change.Table) (keys []foreignKey, hidden bool, err error) {
	rows, err := s.query("SHOW CREATE TABLE " + quoteTable(child))
	switch {
	case hasCode(err, mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_DBACCESS_DENIED_ERROR):
		return nil, true, nil
	case hasCode(err, mysql.ER_NO_SUCH_TABLE, mysql.ER_BAD_DB_ERROR):
		return nil, false, nil
	case err != nil:
		return nil, false, err
	}
	for _, m := range constraint.FindAllStringSubmatch(rows[0][1], -1) {
		parent := append([]string{child.Database}, unquoteAll(m[2])...)
		key := foreignKey{
			child: child, parent: change.Table{Database: parent[len(parent)-2], Name: parent[len(parent)-1]},
			columns: unquoteAll(strings.ToLower(m[1])), referenced: unquoteAll(strings.ToLower(m[3])),
			onDelete: actionOf(m[4], "ON DELETE"), onUpdate: actionOf(m[4], "ON UPDATE"),
		}
		if key.onDelete != restricts || key.onUpdate != restricts {
			keys = append(keys, key)
		}
	}
	return keys, false, nil
}

func actionOf(clauses, event string) action {
	switch {
	case strings.Contains(clauses, event+" CASCADE"):
		return cascades
	case strings.Contains(clauses, event+" SET NULL"):
		return setsNull
	}
	return restricts // also SET DEFAULT, which InnoDB does not perform
}

func unquoteAll(list string) []string {
	found := names.FindAllString(list, -1)
	for i, name := range found {
		found[i] = strings.ReplaceAll(name[1:len(name)-1], "``", "`")
	}
	return found
}

func quoteTable(t change.Table) string {
	quote := func(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
	return quote(t.Database) + "." + quote(t.Name)
}

// logsCascades reports whether the rows that a foreign key changes are in the log, as by default from MySQL 9.6.
func (s server) logsCascades() (bool, error) {
	settings, err := s.named(`SHOW GLOBAL VARIABLES WHERE Variable_name = 'innodb_native_foreign_keys'`)
	return settings["innodb_native_foreign_keys"] == "OFF", err
}
