-- The tables that may have one of the names $1, each followed by its partitions and heirs, and how the
-- publication with the oid $2 takes them in. That has the entries $3 for the schemas $4; with $5, all its
-- tables are listed too. It takes no lock on them, so DDL does not hold it up.
WITH RECURSIVE family (root, member) AS (
    SELECT oid, oid FROM pg_class
    WHERE relkind IN ('r', 'p') AND relpersistence <> 't'
      AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
      AND (lower(relname::text) = ANY ($1)
        -- lower() leaves a name's other letters as they are, so the caller compares those.
        OR array_to_string($1::text[], '') ~ '[^[:ascii:]]' AND relname ~ '[^[:ascii:]]'
        OR $5 AND oid IN (SELECT prrelid FROM pg_publication_rel WHERE prpubid = $2))
  UNION
    SELECT root, inhrelid FROM family JOIN pg_inherits ON inhparent = member
)
SELECT root, c.oid, c.relfilenode, n.nspname::text, c.relname::text,
  c.relkind = 'p', c.relhassubclass,
  c.relkind <> 'f' AND c.relpersistence = 'p',
  EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate AND indisvalid),
  ancestors,
  ARRAY(SELECT i.xmin::text::bigint FROM pg_inherits i WHERE inhrelid = ANY (c.oid || ancestors) ORDER BY 1),
  coalesce(
    (SELECT min(r.oid::bigint) FROM pg_publication_rel r WHERE prpubid = $2 AND prrelid = ANY (c.oid || ancestors)),
    (SELECT min(entry::bigint) FROM unnest($3::oid[], $4::oid[]) AS s (entry, schema)
     WHERE schema IN (SELECT relnamespace FROM pg_class WHERE oid = ANY (c.oid || ancestors))), 0),
  ARRAY(SELECT format('ONLY %s.%I', p.relnamespace::regnamespace, p.relname) FROM pg_publication_rel r JOIN pg_class p ON p.oid = prrelid
        WHERE prpubid = $2 AND prrelid = ANY (c.oid || ancestors)),
  EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = $2 AND prrelid = c.oid
          AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL),
  (SELECT coalesce(json_agg(json_build_object(
      'Number', attnum, 'Name', attname, 'Type', atttypid::bigint, 'Modifier', atttypmod, 'NotNull', attnotnull,
      'AlteredBy', pg_attribute.xmin::text::bigint, 'Generated', attgenerated::text,
      'InIdentity', c.relreplident = 'f' OR EXISTS (
        SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate AND indisvalid
          AND (c.relreplident = 'd' AND indisprimary OR c.relreplident = 'i' AND indisreplident)
          AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]))
    ) ORDER BY attnum), '[]') FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
FROM family JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = c.relnamespace,
  LATERAL (SELECT ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid) OFFSET 0) AS a (ancestors)
ORDER BY root, c.oid <> root, c.oid
