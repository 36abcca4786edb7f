// Package postgres runs a feed on the logical replication of PostgreSQL 13 or later.
//
// The active follower has two connections, and one that stands by has none. Its sessions override a role's
// timeouts, jit and read-only default. A commit that waits for a replica holds up no other, and nor does the
// invalidation of up to 100,000 rows of a bulk update. If synchronous_standby_names changes to "*", the follower
// stops until it changes back, and releases no commit.
//
// If some of the log is unflushed, Sync writes an empty logical message with the prefix "tiercache", which other
// readers of the log may see. After a clear for DDL, a new rule or a first start, Sync waits for the transactions
// that were writing then.
//
// # Tables
//
// A publication may be of tables, of a schema or of all tables. A rule's table includes its partitions and heirs,
// also later ones. The log carries no DDL, so the follower reads the catalog every second, and for a Sync if it has
// changed. It clears a table's caches when a column is dropped, renamed, retyped or rewritten, a partition comes or
// goes, or another table takes the name. A new table is published once no VACUUM or CREATE INDEX has it locked; the
// others are followed meanwhile.
//
// Updates and deletes fail on a published table without a replica identity, so [Follow] never publishes one. If a
// migration takes the identity away, the active follower unpublishes the table within about a second, warns, and
// clears its caches every 2 s until it has one again. With no follower active, or a publication that it may not
// alter, the writes fail until you drop the table from the publication. On PostgreSQL 18, REPLICA IDENTITY FULL
// does not go with a generated column.
//
// # When the server starts again
//
//   - After a clean shutdown the follower resumes. If it comes back only after the server's next checkpoint, it
//     cannot rule out a restored disk, and clears.
//   - After a crash it resumes and clears, since loaders may have seen asynchronous commits that are gone.
//   - After a restored disk or a failover it makes a new slot and clears. After a failover it logs the SQL that
//     drops its slot on the former primary.
//
// # Slots
//
// A new slot waits for open transactions. After 1 s the follower warns, and clears every 2 s until it has the slot.
// It confirms the log also while its tables are idle.
//
// A temporary slot, too, keeps the log from the start of the oldest open transaction that has written. While
// max_slot_wal_keep_size is unlimited, the follower drops a slot that keeps over twice max_wal_size, and clears
// every 2 s until that transaction has ended.
//
// The slot's name comes from the prefix, the address, Options.Name and the rules. A change to one of the first
// three leaves the old slot behind, and after a minute the new follower logs the SQL that drops it. It does the
// same for a publication of theirs that no slot reads, since that makes updates fail on a table that loses its
// replica identity. Fleets with the same prefix and address need each their own Name if they have each their own
// Redis, or database users who cannot alter each other's publication.
//
// A set of rules counts as a release of another if they share a cache, or if it has all the other's tables. The
// other's slot is dropped once nobody has followed it for 10 leases. Any other feed under the prefix is left alone.
//
// LocalOnly followers each have a slot, and share the publication tiercache_local. [Remove] with LocalOnly caches
// drops that too, unless one of them is running.
package postgres
