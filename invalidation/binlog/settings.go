package binlog

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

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
		return logStatus{}, follow.Refuse("the server keeps no binary log: start it with log_bin and binlog_format=ROW (%s)",
			"on RDS, turn on automated backups; on Aurora, set binlog_format in the cluster's parameter group; on Cloud SQL, turn on point-in-time recovery")
	}
	offset, err := strconv.ParseUint(rows[0][1], 10, 32)
	list := func(text string) []string {
		return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r == ',' })
	}
	return logStatus{position{File: rows[0][0], Offset: uint32(offset)}, list(rows[0][2]), list(rows[0][3])}, err
}

// onHosted ends the advice to change a setting.
const onHosted = "(on a hosted database, that is a parameter or flag of the same name)"

// checkSettings refuses a server whose log would miss changed rows.
func (s server) checkSettings() (logStatus, error) {
	status, err := s.status()
	if err != nil {
		return status, err
	}
	settings, err := s.named(`SHOW GLOBAL VARIABLES WHERE Variable_name = 'binlog_format'`)
	if err != nil {
		return status, err
	}
	if format, ok := settings["binlog_format"]; ok && format != "ROW" {
		return status, follow.Refuse("binlog_format is %s, which does not log the rows that change: set binlog_format=ROW, first on any replica that keeps a log %s",
			format, onHosted)
	}
	return status, s.checkReplica()
}

var errSilentReplica = errors.New("the server is read-only or a replica, and does not log what it replicates")

// checkReplica refuses a server whose rows change without its log.
func (s server) checkReplica() error {
	settings, err := s.named(`SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_slave_updates', 'log_replica_updates')`)
	if err != nil || cmp.Or(settings["log_replica_updates"], settings["log_slave_updates"]) != "OFF" {
		return err
	}
	replica, err := s.hasPeers()
	if err == nil && !replica {
		replica, err = s.isReplica()
	}
	if err != nil || !replica {
		return err
	}
	return follow.Refuse("%w: follow the primary, or restart this server with log_slave_updates=ON, which MySQL also calls log_replica_updates %s",
		errSilentReplica, onHosted)
}

// hasPeers reports whether the server is one of several primaries: Galera's, or those of MySQL's group replication.
func (s server) hasPeers() (bool, error) {
	settings, err := s.named(`SHOW GLOBAL VARIABLES WHERE Variable_name IN ('wsrep_on', 'group_replication_single_primary_mode')`)
	return settings["wsrep_on"] == "ON" || settings["group_replication_single_primary_mode"] == "OFF", err
}

// isReplica reports whether commits may be made on a primary, and come here later. Each mark asks, since a
// switchover can be quick.
func (s server) isReplica() (bool, error) {
	rows, err := s.query("SELECT @@GLOBAL.read_only")
	if err != nil || rows[0][0] != "0" && rows[0][0] != "OFF" {
		return true, err
	}
	return s.replicates()
}

// replicates reports whether the server is applying another's log.
func (s server) replicates() (bool, error) {
	if s.flavor() == mysql.MariaDBFlavor { // whose SHOW REPLICA STATUS needs a further privilege
		status, err := s.named(`SHOW STATUS LIKE 'Slaves\_running'`) // GLOBAL would sum up every session's
		return cmp.Or(status["slaves_running"], "0") != "0", err
	}
	result, err := s.conn.Execute("SHOW REPLICA STATUS")
	running := "Replica_SQL_Running"
	if hasCode(err, mysql.ER_PARSE_ERROR) { // before 8.0.22
		result, err = s.conn.Execute("SHOW SLAVE STATUS")
		running = "Slave_SQL_Running"
	}
	if err != nil {
		return false, err
	}
	defer result.Close()
	for channel := range result.RowNumber() {
		if answer, err := result.GetStringByName(channel, running); err != nil || answer == "Yes" {
			return true, err
		}
	}
	return false, nil
}
