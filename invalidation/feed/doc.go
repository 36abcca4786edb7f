// Package feed invalidates caches when other programs write to the database.
//
// Rules say which table and columns make up the keys of which cache. [Feed.Apply] takes messages
// from any queue; packages stream, binlog and postgres run a [Feed] on Redis Streams, on the binary
// log of MySQL or MariaDB, and on PostgreSQL's logical replication.
//
// # A column's key
//
// A column gives the same key on every feed. A string key is the text below, so write your own keys that way. Any
// other type of key is parsed from the value. A value that cannot be read exactly clears the cache, unless that has
// NoLoader, and counts as unreadable; no other key is deleted in its place.
//
//   - Integer, YEAR: "-7"; or any integer type that holds it. ZEROFILL: "42".
//   - Decimal: "-12.50", with every digit of its scale; or an integer, if it is whole.
//   - Float: only an integer, if it is whole. BIT: only an integer or a bool.
//   - boolean: "true"; or a bool. MySQL's BOOL is the integer 1.
//   - Text: as stored, spaces included; or an integer or a UUID, if it spells one. CHAR(n): without the padding.
//   - Binary: the bytes, BINARY(n) with its trailing zeros; or a [n]byte, or uuid.UUID for 16 bytes.
//   - UUID: "f81d4fae-7dec-41d0-a765-00a0c91e0000", in lower case; or a uuid.UUID.
//   - Enum: the label. SET: "a,c", in the order of the definition.
//   - Date: "2026-01-01"; or a time.Time at midnight UTC.
//   - Time: "09:05:00" or "-100:00:01.25"; no zeros end the fraction.
//   - DATETIME, timestamp: "2026-01-01 12:00:00.5"; or a time.Time, read as UTC. MySQL's TIMESTAMP and timestamptz:
//     the same, in UTC.
//   - Address: "192.0.2.0", "2001:db8::100" or "192.0.2.0/24"; or a netip.Addr or netip.Prefix.
//   - A domain: as its base type.
//
// Other types, such as geometry, have no key. Nor has infinity, or a date outside the years 1 to 9999. Where the
// database prints a value otherwise, and the route tells how, that spelling is deleted too: "00042",
// "09:05:00.000", or a CHAR(n) with its padding.
//
// A string key on a column that ignores case needs Normalize. On PostgreSQL that is citext, or a collation that is
// not deterministic.
//
// # What a route cannot carry
//
// Each of these clears the cache:
//
//   - PostgreSQL: non-ASCII text, once the follower has met a character that the database's encoding cannot put in
//     UTF-8. Mend that row, and restart.
//   - The binary log: non-ASCII text outside UTF-8, and an enum or set label with an emoji or "?". Use utf8mb4, or
//     VARCHAR.
//   - Canal: TIMESTAMP, which comes in Canal's own unstated time zone. Use DATETIME.
//   - Canal: MariaDB's UUID, INET4 and INET6, whose bytes it garbles. Use BINARY(16), or binlog.Follow.
//   - Debezium: times under time.precision.mode=connect, which rounds them, or isostring. Use
//     adaptive_time_microseconds.
//   - Debezium on PostgreSQL: a deleted row whose key is zero, empty or the column's default, since it sends the
//     same for a column outside the replica identity. Use postgres.Follow.
//   - Debezium on PostgreSQL: a large key that did not change, and has no "before". Use REPLICA IDENTITY FULL.
//
// Keep Debezium's binary.handling.mode at bytes: under the others, bytes cannot be told from text.
//
// # Debezium without schemas
//
// With schemas.enable=false a message does not say what its values are.
//
//   - Integer keys from integer columns, and string and UUID keys from text and UUID columns, are exact.
//   - A number may be a date or a time, so with a string key it clears the cache.
//   - A decimal needs decimal.handling.mode=string.
//   - A binary column needs a [n]byte or UUID key. As a string key its base64 would be taken for text.
//
// # Messages
//
// 64-bit ids stay exact. Tombstones and heartbeats change nothing. Canal's INIT rows count as inserts, and its
// XACOMMIT names no table, so it clears the caches of all. Debezium has publish.via.partition.root from 3.2.
//
// [Rule.Ignore] goes by Canal's "old" and Debezium's "before", so the database must log whole rows:
// binlog_row_image=FULL, or REPLICA IDENTITY FULL. A message has no list of columns to check, so a misspelt one
// only ignores nothing.
//
// A message that is too large, cut short or in another format, such as Maxwell's, clears the caches of the table
// that it names, or the cache that it names; none, if the feed has no rule for that. If it names neither, has SQL
// or is several messages, it clears all the feed's caches. The first such clear comes at once, and another follows
// the last such message.
//
// A warning about a NoLoader cache that was kept names the cache and the reason, at most once a minute for each.
// Those of [Feed.Apply] go to the Logger of the cache's Client.
package feed
