package binlog

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// transaction is what it takes to ask whether readers can see a commit. They can see the zero one.
type transaction struct {
	// inside is a place in it, for MariaDB, which tells how far into the log its readers see.
	inside mysql.Position
	// numbers are of GTIDs, for MySQL, where a session owns one from before it is logged until it is visible.
	numbers []int64
	// anonymous says that it has no GTID. MySQL only counts those, for as long as it would own one.
	anonymous bool
	// unsure is set where the server's answer is not enough.
	unsure bool
}

// numbered returns MySQL's transaction of a GTID's number, which is 0 without gtid_mode=ON.
func numbered(number int64) transaction {
	return transaction{numbers: []int64{number}, anonymous: number == 0}
}

// Look asks what readers can see now.
func (s server) Look(context.Context) (func(transaction) follow.Visibility, error) {
	var hidden func(transaction) bool
	doubtful := func(transaction) bool { return false }
	if s.flavor() == mysql.MariaDBFlavor {
		seen, err := s.snapshot()
		if err != nil {
			return nil, err
		}
		hidden = func(t transaction) bool { return seen.Compare(t.inside) < 0 }
		// The position jumps to a new file without waiting for the commits of the old one.
		doubtful = func(t transaction) bool { return t.inside.Name != "" && t.inside.Name != seen.Name }
	} else {
		committing, err := s.committing()
		if err != nil {
			return nil, err
		}
		hidden = func(t transaction) bool {
			return slices.ContainsFunc(t.numbers, func(n int64) bool { return slices.Contains(committing.numbers, n) })
		}
		// It is not taken for hidden, since on a busy server there may always be some.
		doubtful = func(t transaction) bool { return t.anonymous && committing.anonymous }
	}
	return func(t transaction) follow.Visibility {
		switch {
		case hidden(t):
			return follow.Hidden
		case t.unsure, doubtful(t):
			return follow.Unknown
		}
		return follow.Visible
	}, nil
}

// snapshot returns the place in MariaDB's log up to which readers see everything, but for a rotation.
func (s server) snapshot() (mysql.Position, error) {
	status, err := s.named(`SHOW STATUS LIKE 'binlog\_snapshot\_%'`)
	if err != nil {
		return mysql.Position{}, err
	}
	offset, err := strconv.ParseUint(status["binlog_snapshot_position"], 10, 64)
	return mysql.Position{Name: status["binlog_snapshot_file"], Pos: uint32(offset)}, err
}

// ownedNumber finds the number in "uuid:number#session". One from another uuid only prolongs a wait.
var ownedNumber = regexp.MustCompile(`:(\d+)#`)

// committing returns the transactions that MySQL may have logged, and does not yet show.
func (s server) committing() (transaction, error) {
	rows, err := s.query("SELECT @@GLOBAL.gtid_mode, @@GLOBAL.gtid_owned")
	if err != nil {
		return transaction{}, err
	}
	var t transaction
	if rows[0][0] != "ON" {
		status, err := s.named(`SHOW STATUS LIKE 'Ongoing\_anonymous\_transaction\_count'`)
		if err != nil {
			return t, err
		}
		t.anonymous = status["ongoing_anonymous_transaction_count"] != "0"
	}
	for _, m := range ownedNumber.FindAllStringSubmatch(rows[0][1], -1) {
		number, err := strconv.ParseInt(m[1], 10, 64)
		if err != nil {
			return t, err
		}
		t.numbers = append(t.numbers, number)
	}
	return t, nil
}

// startAt returns where a follower without a position starts, given the end of the log, and which
// transactions before that place may still be hidden.
func (s server) startAt(end position) (position, transaction, error) {
	if s.flavor() == mysql.MariaDBFlavor {
		seen, err := s.snapshot()
		if err != nil {
			return end, transaction{}, err
		}
		// After a rotation, seen may be past the end of the log, or past a commit that waits for a replica.
		if seen.Compare(end.inLog()) < 0 {
			end = position{File: seen.Name, Offset: seen.Pos}
		}
		semiSync, err := s.named(`SHOW GLOBAL VARIABLES LIKE 'rpl\_semi\_sync\_master\_enabled'`)
		return end, transaction{unsure: semiSync["rpl_semi_sync_master_enabled"] == "ON"}, err
	}
	unfinished, err := s.committing()
	return end, unfinished, err
}

// longestCommit returns how long a logged commit can stay hidden: a second, and the waits that the
// server is set to make.
func (s server) longestCommit() (time.Duration, error) {
	settings, err := s.named(`SHOW GLOBAL VARIABLES WHERE Variable_name LIKE 'rpl\_semi\_sync\_%' OR Variable_name = 'binlog_group_commit_sync_delay'`)
	number := func(text string) time.Duration {
		n, _ := strconv.ParseUint(text, 10, 32) // 0 if absent, and the greatest if past it
		return time.Duration(n)
	}
	longest := time.Second + number(settings["binlog_group_commit_sync_delay"])*time.Microsecond
	if cmp.Or(settings["rpl_semi_sync_source_enabled"], settings["rpl_semi_sync_master_enabled"]) == "ON" {
		timeout := number(cmp.Or(settings["rpl_semi_sync_source_timeout"], settings["rpl_semi_sync_master_timeout"]))
		longest += min(timeout*time.Millisecond, time.Minute)
	}
	return longest, err
}
