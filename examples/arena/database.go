package main

import (
	"context"
	"database/sql"
	"errors"
	"iter"
	"sync/atomic"
	"time"

	_ "modernc.org/sqlite"

	"github.com/tiercache/tiercache/tier"
)

const (
	playerCount = 2000
	guildSize   = 5
	// queryDelay stands for the network and the queue in front of a production database.
	queryDelay = 20 * time.Millisecond
)

var errTooPoor = errors.New("not enough gold")

// database is the game's SQL. It counts its queries, and delays each.
type database struct {
	sql     *sql.DB
	delay   time.Duration
	queries atomic.Int64
}

func (d *database) seed(ctx context.Context) error {
	_, err := d.sql.ExecContext(ctx, `
		CREATE TABLE players (id INTEGER PRIMARY KEY, name TEXT NOT NULL, level INTEGER NOT NULL, gold INTEGER NOT NULL, guild INTEGER NOT NULL);
		CREATE INDEX ranking ON players (level DESC, id);
		WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < ?)
		INSERT INTO players SELECT id, 'player-' || id, 1 + id % 50, 1000, id / ? FROM ids`, playerCount, guildSize)
	return err
}

func (d *database) begin() {
	d.queries.Add(1)
	time.Sleep(d.delay)
}

type txKey struct{}

// transact runs fn in a transaction, which row finds in the context.
func (d *database) transact(ctx context.Context, fn func(context.Context) error) error {
	tx, err := d.sql.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it does nothing after Commit
	if err := fn(context.WithValue(ctx, txKey{}, tx)); err != nil {
		return err
	}
	return tx.Commit()
}

// row scans one row. A loader reports a missing one as tier.ErrNotFound, which is cached too.
func (d *database) row(ctx context.Context, query string, args []any, into ...any) error {
	d.begin()
	queryRow := d.sql.QueryRowContext
	if tx, ok := ctx.Value(txKey{}).(*sql.Tx); ok {
		queryRow = tx.QueryRowContext
	}
	err := queryRow(ctx, query, args...).Scan(into...)
	if errors.Is(err, sql.ErrNoRows) {
		return tier.ErrNotFound
	}
	return err
}

func (d *database) player(ctx context.Context, id int64) (p Player, err error) {
	err = d.row(ctx, `SELECT id, name, level FROM players WHERE id = ?`, []any{id}, &p.ID, &p.Name, &p.Level)
	return p, err
}

func (d *database) gold(ctx context.Context, id int64) (gold int, err error) {
	err = d.row(ctx, `SELECT gold FROM players WHERE id = ?`, []any{id}, &gold)
	return gold, err
}

func (d *database) levelUp(ctx context.Context, id int64) error {
	return d.row(ctx, `UPDATE players SET level = level + 1 WHERE id = ? RETURNING id`, []any{id}, &id)
}

func (d *database) spend(ctx context.Context, id int64, gold int) error {
	err := d.row(ctx, `UPDATE players SET gold = gold - ?2 WHERE id = ?1 AND gold >= ?2 RETURNING id`, []any{id, gold}, &id)
	if !errors.Is(err, tier.ErrNotFound) {
		return err
	}
	if _, err := d.gold(ctx, id); err != nil {
		return err
	}
	return errTooPoor
}

// pay moves gold in one statement, so both rows change or neither does.
func (d *database) pay(ctx context.Context, from, to int64, gold int) error {
	err := d.row(ctx, `
		WITH payer AS MATERIALIZED (SELECT 1 FROM players a, players b WHERE a.id = ?1 AND a.gold >= ?3 AND b.id = ?2)
		UPDATE players SET gold = gold + ?3 * ((id = ?2) - (id = ?1))
		WHERE id IN (?1, ?2) AND EXISTS (SELECT 1 FROM payer) RETURNING id`, []any{from, to, gold}, new(int64))
	if !errors.Is(err, tier.ErrNotFound) {
		return err
	}
	for _, id := range []int64{from, to} {
		if _, err := d.gold(ctx, id); err != nil {
			return err
		}
	}
	return errTooPoor
}

func (d *database) members(ctx context.Context, guild int64) (ids []int64, err error) {
	for p, err := range d.players(ctx, `WHERE guild = ? ORDER BY id`, guild) {
		if err != nil {
			return nil, err
		}
		ids = append(ids, p.ID)
	}
	if len(ids) == 0 {
		return nil, tier.ErrNotFound
	}
	return ids, nil
}

func (d *database) leaders(ctx context.Context, n int) (top []Player, err error) {
	for p, err := range d.players(ctx, `ORDER BY level DESC, id LIMIT ?`, n) {
		if err != nil {
			return nil, err
		}
		top = append(top, p)
	}
	return top, nil
}

func (d *database) playerIDs(ctx context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		for p, err := range d.players(ctx, "") {
			if !yield(p.ID, err) {
				return
			}
		}
	}
}

func (d *database) players(ctx context.Context, clauses string, args ...any) iter.Seq2[Player, error] {
	return func(yield func(Player, error) bool) {
		d.begin()
		rows, err := d.sql.QueryContext(ctx, `SELECT id, name, level FROM players `+clauses, args...)
		if err != nil {
			yield(Player{}, err)
			return
		}
		defer func() { _ = rows.Close() }()
		for rows.Next() {
			var p Player
			if err := rows.Scan(&p.ID, &p.Name, &p.Level); !yield(p, err) {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield(Player{}, err)
		}
	}
}
