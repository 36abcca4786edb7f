// Package gormtx makes a cache follow the transactions of GORM.
package gormtx

import (
	"context"
	"errors"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/tiercache/tiercache/tier"
)

// The hooks refuse a change that the cache could not follow, which rolls it back.
var (
	ErrOutsideTx = errors.New("a wallet was changed outside InTx")
	ErrNoID      = errors.New("wallets were changed without their ids: use RETURNING")
)

// Wallet is a row.
type Wallet struct {
	ID   int64
	Gold int
}

// Store is a repository of wallets.
type Store struct {
	DB      *gorm.DB
	Client  *tier.Client
	Wallets *tier.Cache[int64, int] // its loader is Load
}

type txKey struct{}

// InTx runs fn in a transaction that the caches follow. Inside another, it makes a savepoint.
func (s *Store) InTx(ctx context.Context, fn func(context.Context) error) error {
	return s.Client.Update(ctx, func(ctx context.Context) error {
		return s.Conn(ctx).Transaction(func(tx *gorm.DB) error {
			return fn(context.WithValue(ctx, txKey{}, &Store{DB: tx, Wallets: s.Wallets}))
		})
	})
}

// Conn returns the context's transaction, or else the pool.
func (s *Store) Conn(ctx context.Context) *gorm.DB {
	if inTx, ok := ctx.Value(txKey{}).(*Store); ok {
		return inTx.DB.WithContext(ctx)
	}
	return s.DB.WithContext(ctx)
}

// Load is the cache's loader.
func (s *Store) Load(ctx context.Context, id int64) (int, error) {
	var w Wallet
	err := s.Conn(ctx).Take(&w, id).Error
	if errors.Is(err, gorm.ErrRecordNotFound) {
		err = tier.ErrNotFound
	}
	return w.Gold, err
}

// AfterSave is GORM's hook for a row that was created or updated. It runs before the commit.
func (w *Wallet) AfterSave(tx *gorm.DB) error {
	ctx := tx.Statement.Context
	inTx, ok := ctx.Value(txKey{}).(*Store)
	switch {
	case !ok:
		return ErrOutsideTx
	case w.ID == 0:
		return ErrNoID
	}
	return inTx.Wallets.Delete(ctx, w.ID)
}

// AfterDelete is the hook for a row that was deleted.
func (w *Wallet) AfterDelete(tx *gorm.DB) error { return w.AfterSave(tx) }

// Add changes one wallet, and leaves the cache to the hook.
func (s *Store) Add(ctx context.Context, id int64, gold int) error {
	return s.Conn(ctx).Model(&Wallet{ID: id}).Update("gold", gorm.Expr("gold + ?", gold)).Error
}

// Cap lowers every wallet that is over the limit. UpdateColumn skips the hooks, so one Delete serves all rows.
func (s *Store) Cap(ctx context.Context, limit int) error {
	var changed []Wallet
	err := s.Conn(ctx).Model(&changed).Clauses(clause.Returning{}).Where("gold > ?", limit).UpdateColumn("gold", limit).Error
	if err != nil {
		return err
	}
	ids := make([]int64, len(changed))
	for i, w := range changed {
		ids[i] = w.ID
	}
	return s.Wallets.Delete(ctx, ids...)
}
