CREATE EXTENSION citext;

CREATE TABLE guilds (id bigint PRIMARY KEY, name text NOT NULL);

CREATE TABLE players (
  id bigint PRIMARY KEY,
  name citext NOT NULL UNIQUE,
  guild bigint REFERENCES guilds ON DELETE SET NULL,
  gold bigint NOT NULL DEFAULT 100 CHECK (gold >= 0),
  last_seen timestamptz
);
-- The log then has the whole old row: the old name and guild, and what Ignore compares.
ALTER TABLE players REPLICA IDENTITY FULL;

CREATE TABLE items (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  owner bigint NOT NULL REFERENCES players ON DELETE CASCADE,
  kind text NOT NULL
);
-- A bag needs only the old owner, and an index logs less than FULL.
CREATE UNIQUE INDEX items_by_owner ON items (owner, id);
ALTER TABLE items REPLICA IDENTITY USING INDEX items_by_owner;

CREATE TABLE prices (kind text PRIMARY KEY, gold bigint NOT NULL);

INSERT INTO guilds VALUES (1, 'Owls'), (2, 'Foxes');
INSERT INTO players (id, name, guild) VALUES (1, 'Ann', 1), (2, 'Bo', 1), (3, 'Cy', 2);
INSERT INTO prices VALUES ('sword', 30), ('shield', 20);
