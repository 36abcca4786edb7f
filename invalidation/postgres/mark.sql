-- Where the log ends, and a digest of the catalog's rows for the tables with the oids $1 or the names $2, their
-- schemas, the publication $3 and the columns of $4.
-- Only flushed log is sent, and an asynchronous commit is visible before that. So if
-- some is unflushed, a message is written, whose commit flushes it.
SELECT
  CASE WHEN pg_current_wal_insert_lsn() <= pg_current_wal_flush_lsn() THEN pg_current_wal_flush_lsn()
       ELSE pg_logical_emit_message(true, 'tiercache', '') END::text,
  (SELECT concat(count(*), ':', sum(xmin::text::bigint)) FROM (
    SELECT xmin FROM pg_class WHERE oid = ANY ($1::oid[])
    UNION ALL SELECT xmin FROM pg_class WHERE relname = ANY ($2::name[])
    UNION ALL SELECT xmin FROM pg_namespace WHERE oid IN (
      SELECT relnamespace FROM pg_class WHERE oid = ANY ($1::oid[]) UNION ALL SELECT relnamespace FROM pg_class WHERE relname = ANY ($2::name[]))
    UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ANY ($4::oid[]) AND attnum > 0
    UNION ALL SELECT xmin FROM pg_inherits WHERE inhparent = ANY ($1::oid[])
    UNION ALL SELECT xmin FROM pg_publication WHERE oid = $3
    UNION ALL SELECT xmin FROM pg_publication_rel WHERE prpubid = $3
    -- From 15: UNION ALL SELECT xmin FROM pg_publication_namespace WHERE pnpubid = $3
  ) AS versions)
