// Package binlog runs a feed on the binary log of MySQL or MariaDB, read as a replica reads it.
//
// RDS keeps a log with automated backups, for its "binlog retention hours"; Cloud SQL with point-in-time recovery;
// and Aurora once the cluster's parameter group sets binlog_format.
//
// A set of rules counts as a release of another if they share a cache, or if it has all the other's tables. The
// other's position is dropped once nobody has followed it for 10 leases. Any other feed under the prefix is left
// alone.
//
// # When a commit is visible
//
//   - MariaDB tells by binlog_snapshot_position. That does not cover an XA COMMIT, or a commit around the start of
//     a new log file, which are invalidated twice.
//   - MySQL with gtid_mode=ON tells by gtid_owned.
//   - MySQL without tells by Ongoing_anonymous_transaction_count, when that is 0. Otherwise a row is invalidated at
//     once, and again when it is 0, or at the latest after 1 s plus the server's group-commit delay and
//     semi-synchronous timeout (a minute at most).
//
// Sync waits for a second invalidation too. Past 100,000 keys that wait for one, their caches are cleared. A
// NoLoader cache's keys all get theirs: while 100,000 wait, the follower reads no further.
//
// # Foreign keys
//
// MySQL logs the rows of a cascade from 9.6 on, unless innodb_native_foreign_keys is set. Elsewhere the log has
// only the parent's row, so the follower reads the foreign keys and works out CASCADE and SET NULL itself, through
// any number of tables. The parents need no rule, and a key that was added with sql_log_bin=0 is followed too. A
// child's cache that is keyed by the foreign key loses that key. One that is keyed by another column is cleared, at
// most every 2 s, and Sync waits for that.
//
// The child's caches are also cleared when a foreign key is dropped, and by DDL that would clear the parent's. If
// the user cannot see a parent, [Follow] warns and gives the GRANT. Until then its cascades clear, and on MySQL
// those that begin above it are missed.
//
// # Changing a table
//
// A table's caches are also cleared at an ALTER with FIRST or AFTER, and at an XA COMMIT. So is a cache whose key
// cannot be read, with a warning: a column left out by binlog_row_image=MINIMAL, non-ASCII text outside UTF-8, or a
// table with a COMPRESSED column.
//
// Rows are read by the table's present columns, which the follower reads again after every ALTER, logged or not.
// Rows that no longer fit them clear their caches. But if an ALTER puts a column of the same type in a key column's
// place while the follower is behind, it deletes wrong keys for the rows before it. A logged ALTER then clears,
// except a NoLoader cache. With binlog_row_metadata=FULL the log names its columns, and this cannot happen.
package binlog
