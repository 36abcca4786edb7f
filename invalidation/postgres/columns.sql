-- For each column of the table $1: whether the server takes its spellings for one value, and the generated
-- columns that are computed from it.
SELECT attname::text,
  EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic) OR EXISTS (
    WITH RECURSIVE chain AS (
      SELECT typname, typbasetype FROM pg_type WHERE oid = atttypid
      UNION ALL SELECT t.typname, t.typbasetype FROM pg_type t JOIN chain ON t.oid = chain.typbasetype)
    SELECT FROM chain WHERE typname = 'citext'),
  ARRAY(SELECT g.attname::text FROM pg_attribute g JOIN pg_attrdef ON adrelid = g.attrelid AND adnum = g.attnum
        WHERE g.attrelid = $1 AND g.attgenerated <> '' AND strpos(adbin::text, ':varattno ' || a.attnum || ' ') > 0)
FROM pg_attribute a WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
