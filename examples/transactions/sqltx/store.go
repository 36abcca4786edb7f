// Package sqltx makes a cache follow the transactions of database/sql.
package sqltx

import (
	"context"
	"database/sql"
	"errors"

	"github.com/tiercache/tiercache/tier"
)

// Store is a repository of wallets.
type Store struct {
	DB      *sql.DB
	Client  *tier.Client
	Wallets *tier.Cache[int64, int] // its loader is Load
}

// Querier is a pool or a transaction.
type Querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

type txKey struct{}

// InTx runs fn in a transaction that the caches follow. Inside another, it joins that one.
func (s *Store) InTx(ctx context.Context, fn func(context.Context) error) error {
	if ctx.Value(txKey{}) != nil {
		return fn(ctx)
	}
	return s.Client.Update(ctx, func(ctx context.Context) error {
		tx, err := s.DB.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // does nothing after Commit
		if err := fn(context.WithValue(ctx, txKey{}, tx)); err != nil {
			return err
		}
		return tx.Commit()
	})
}

// Conn returns the context's transaction, or else the pool.
func (s *Store) Conn(ctx context.Context) Querier {
	if tx, ok := ctx.Value(txKey{}).(*sql.Tx); ok {
		return tx
	}
	return s.DB
}

// Load is the cache's loader.
func (s *Store) Load(ctx context.Context, id int64) (gold int, err error) {
	err = s.Conn(ctx).QueryRowContext(ctx, "SELECT gold FROM wallets WHERE id = $1", id).Scan(&gold)
	if errors.Is(err, sql.ErrNoRows) {
		err = tier.ErrNotFound
	}
	return gold, err
}

// Add changes one wallet.
func (s *Store) Add(ctx context.Context, id int64, gold int) error {
	if _, err := s.Conn(ctx).ExecContext(ctx, "UPDATE wallets SET gold = gold + $2 WHERE id = $1", id, gold); err != nil {
		return err
	}
	return s.Wallets.Delete(ctx, id)
}

// Cap lowers every wallet that is over the limit, and learns their keys from RETURNING.
func (s *Store) Cap(ctx context.Context, limit int) error {
	rows, err := s.Conn(ctx).QueryContext(ctx, "UPDATE wallets SET gold = $1 WHERE gold > $1 RETURNING id", limit)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }() // Err has reported any failure
	var ids []int64
	for rows.Next() {
		var id int64
		if err := rows.Scan(&id); err != nil {
			return err
		}
		ids = append(ids, id)
	}
	if err := rows.Err(); err != nil {
		return err
	}
	return s.Wallets.Delete(ctx, ids...)
}
