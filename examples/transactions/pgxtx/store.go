// Package pgxtx makes a cache follow the transactions of pgx.
package pgxtx

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tiercache/tiercache/tier"
)

// Store is a repository of wallets.
type Store struct {
	Pool    *pgxpool.Pool
	Client  *tier.Client
	Wallets *tier.Cache[int64, int] // its loader is Load
}

// Querier is a pool or a transaction.
type Querier interface {
	Begin(ctx context.Context) (pgx.Tx, error)
	Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, query string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, query string, args ...any) pgx.Row
}

type txKey struct{}

// InTx runs fn in a transaction that the caches follow. Inside another, it makes a savepoint.
func (s *Store) InTx(ctx context.Context, fn func(context.Context) error) error {
	return s.Client.Update(ctx, func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, s.Conn(ctx), func(tx pgx.Tx) error {
			return fn(context.WithValue(ctx, txKey{}, tx))
		})
	})
}

// Conn returns the context's transaction, or else the pool.
func (s *Store) Conn(ctx context.Context) Querier {
	if tx, ok := ctx.Value(txKey{}).(pgx.Tx); ok {
		return tx
	}
	return s.Pool
}

// Load is the cache's loader.
func (s *Store) Load(ctx context.Context, id int64) (gold int, err error) {
	err = s.Conn(ctx).QueryRow(ctx, "SELECT gold FROM wallets WHERE id = $1", id).Scan(&gold)
	if errors.Is(err, pgx.ErrNoRows) {
		err = tier.ErrNotFound
	}
	return gold, err
}

// Add changes one wallet.
func (s *Store) Add(ctx context.Context, id int64, gold int) error {
	if _, err := s.Conn(ctx).Exec(ctx, "UPDATE wallets SET gold = gold + $2 WHERE id = $1", id, gold); err != nil {
		return err
	}
	return s.Wallets.Delete(ctx, id)
}

// Cap lowers every wallet that is over the limit, and learns their keys from RETURNING.
func (s *Store) Cap(ctx context.Context, limit int) error {
	rows, _ := s.Conn(ctx).Query(ctx, "UPDATE wallets SET gold = $1 WHERE gold > $1 RETURNING id", limit)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[int64]) // also reports Query's error
	if err != nil {
		return err
	}
	return s.Wallets.Delete(ctx, ids...)
}
