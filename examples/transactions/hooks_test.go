package transactions_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/tiercache/tiercache/examples/transactions/gormtx"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

// bareWallet is a wallet whose hook is the spec's.
type bareWallet struct {
	ID   int64
	Gold int
	hook func(ctx context.Context, id int64) error
}

func (*bareWallet) TableName() string { return "wallets" }

func (w *bareWallet) AfterSave(tx *gorm.DB) error { return w.hook(tx.Statement.Context, w.ID) }

var _ = Describe("GORM's hooks", func() {
	var (
		w     *world
		store *gormtx.Store
	)
	BeforeEach(func() {
		w = newWorld("GORM", Patience)
		store = w.a.store.(*gormtx.Store)
		w.expectServed(1, 100)
	})
	inTx := func(change func(tx *gorm.DB) *gorm.DB) error {
		return store.InTx(outside, func(ctx context.Context) error { return change(store.Conn(ctx)).Error })
	}

	It("follow Create and Delete", func() {
		Expect(w.a.wallets.Get(outside, 5)).Error().To(MatchError(tier.ErrNotFound))
		Expect(inTx(func(tx *gorm.DB) *gorm.DB { return tx.Create(&gormtx.Wallet{ID: 5, Gold: 7}) })).To(Succeed())
		w.expectFollowed(5, 7)

		Expect(inTx(func(tx *gorm.DB) *gorm.DB { return tx.Delete(&gormtx.Wallet{ID: 5}) })).To(Succeed())
		Expect(w.a.wallets.Get(outside, 5)).Error().To(MatchError(tier.ErrNotFound))
	})

	Context("outside a write", func() {
		It("run before the commit, so that a reader brings the old value back", func() {
			row := &bareWallet{ID: 1, hook: func(ctx context.Context, id int64) error {
				Expect(w.a.wallets.Delete(ctx, id)).To(Succeed())
				w.expectServed(id, 100)
				return nil
			}}
			Expect(store.Conn(outside).Model(row).Update("gold", 70).Error).To(Succeed())
			Expect(w.committed(1)).To(Equal(70))
			w.expectServed(1, 100)
		})

		It("refuse the change, in the recipe", func() {
			Expect(store.Add(outside, 1, -30)).To(MatchError(gormtx.ErrOutsideTx))
			Expect(w.committed(1)).To(Equal(100))
		})
	})

	Context("after Where(…).Update", func() {
		It("are told no ids, so the recipe's refuse the change", func() {
			Expect(inTx(func(tx *gorm.DB) *gorm.DB {
				return tx.Model(&gormtx.Wallet{}).Where("id = ?", 1).Update("gold", 70)
			})).To(MatchError(gormtx.ErrNoID))
			Expect(w.committed(1)).To(Equal(100))
		})

		It("are told each id that RETURNING puts in a slice", func() {
			w.expectServed(2, 100)
			Expect(inTx(func(tx *gorm.DB) *gorm.DB {
				return tx.Model(&[]gormtx.Wallet{}).Clauses(clause.Returning{}).Where("id <= ?", 2).Update("gold", 70)
			})).To(Succeed())
			w.expectFollowed(1, 70)
			w.expectFollowed(2, 70)
		})
	})

	DescribeTable("do not run, and leave the old value", func(change func(tx *gorm.DB) *gorm.DB) {
		Expect(inTx(change)).To(Succeed())
		Expect(w.committed(1)).To(Equal(70))
		w.expectServed(1, 100)
	},
		Entry("for UpdateColumn", func(tx *gorm.DB) *gorm.DB { return tx.Model(&gormtx.Wallet{ID: 1}).UpdateColumn("gold", 70) }),
		Entry("for Table", func(tx *gorm.DB) *gorm.DB { return tx.Table("wallets").Where("id = 1").Update("gold", 70) }),
		Entry("for Exec", func(tx *gorm.DB) *gorm.DB { return tx.Exec("UPDATE wallets SET gold = 70") }),
	)
})
