package transactions_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

var errRefused = errors.New("the shop is closed")

var _ = DescribeTableSubtree("A transaction", func(recipe string) {
	var w *world
	BeforeEach(func() { w = newWorld(recipe, Patience) })

	It("is seen on both instances after its commit, though both read the key just before", func() {
		w.expectServed(1, 100)
		Expect(w.a.InTx(outside, func(ctx context.Context) error {
			Expect(w.a.Add(ctx, 1, -30)).To(Succeed())
			w.expectServed(1, 100)
			return nil
		})).To(Succeed())
		w.expectFollowed(1, 70)
	})

	It("invalidates the keys that RETURNING names, and no others", func() {
		w.run("UPDATE wallets SET gold = 10 WHERE id = 4")
		w.expectServed(4, 10)
		Expect(w.a.InTx(outside, func(ctx context.Context) error {
			Expect(w.a.Cap(ctx, 50)).To(Succeed())
			for id := range int64(3) {
				w.expectServed(id+1, 100)
			}
			return nil
		})).To(Succeed())
		for id := range int64(3) {
			w.expectFollowed(id+1, 50)
		}
		Expect(w.a.wallets.Lookup(outside, 4)).To(HaveField("Source", tier.SourceL1))
	})

	It("reads its own changes, which nobody else sees", func() {
		w.expectServed(1, 100)
		Expect(w.a.InTx(outside, func(ctx context.Context) error {
			for _, gold := range []int{70, 40} {
				Expect(w.a.Add(ctx, 1, -30)).To(Succeed())
				Expect(w.a.wallets.Get(ctx, 1)).To(Equal(gold))
				w.expectServed(1, 100)
			}
			Expect(w.a.wallets.Get(ctx, 404)).Error().To(MatchError(tier.ErrNotFound))
			return nil
		})).To(Succeed())
	})

	It("spreads nothing when it rolls back, not even what an InTx inside it wrote", func() {
		Expect(w.a.InTx(outside, func(ctx context.Context) error {
			Expect(w.a.InTx(ctx, func(ctx context.Context) error { return w.a.Add(ctx, 1, -30) })).To(Succeed())
			Expect(w.a.wallets.Get(ctx, 1)).To(Equal(70))
			Expect(w.a.wallets.Set(ctx, 2, 999)).To(Succeed())
			w.expectServed(1, 100)
			w.expectServed(2, 100)
			return errRefused
		})).To(MatchError(errRefused))
		w.expectServed(1, 100)
		w.expectServed(2, 100)
	})

	It("spreads nothing that it rolled back to a savepoint", func() {
		undone := func(ctx context.Context) error {
			Expect(w.a.Add(ctx, 1, -5)).To(Succeed())
			Expect(w.a.Add(ctx, 2, 5)).To(Succeed())
			Expect(w.a.wallets.GetMany(ctx, []int64{1, 2})).To(Equal(map[int64]int{1: 65, 2: 105}))
			return errRefused
		}
		Expect(w.a.InTx(outside, func(ctx context.Context) error {
			Expect(w.a.Add(ctx, 1, -30)).To(Succeed())
			if recipe == "database/sql" { // it has no savepoints of its own
				Expect(w.a.exec(ctx, "SAVEPOINT gift")).To(Succeed())
				Expect(undone(ctx)).To(MatchError(errRefused))
				Expect(w.a.exec(ctx, "ROLLBACK TO gift")).To(Succeed())
			} else {
				Expect(w.a.InTx(ctx, undone)).To(MatchError(errRefused))
			}
			Expect(w.a.wallets.GetMany(ctx, []int64{1, 2})).To(Equal(map[int64]int{1: 70, 2: 100}))
			w.expectServed(1, 100)
			return nil
		})).To(Succeed())
		w.expectFollowed(1, 70)
		w.expectServed(2, 100)
	})

	DescribeTable("needs no second connection to read its key, when four take a pool of four", func(locked bool) {
		var begun, read atomic.Int64
		together([]int64{1, 2, 3, 4}, func(id int64) {
			write := func(ctx context.Context) error {
				return w.a.InTx(ctx, func(ctx context.Context) error {
					Expect(w.a.Add(ctx, id, -30)).To(Succeed())
					begun.Add(1)
					Eventually(begun.Load).Should(BeEquivalentTo(poolSize))
					Expect(w.a.wallets.Get(ctx, id)).To(Equal(70))
					read.Add(1)
					Eventually(read.Load).Should(BeEquivalentTo(poolSize))
					return nil
				})
			}
			if locked {
				Expect(w.a.wallets.Update(outside, id, write)).To(Succeed())
			} else {
				Expect(write(outside)).To(Succeed())
			}
			w.expectFollowed(id, 70)
		})
	}, Entry("and touch their keys", false), Entry("and lock their keys", true))

	It("can be retried after a serialization failure, and counts once", func() {
		pay := func(meanwhile func()) error {
			return w.a.InTx(outside, func(ctx context.Context) error {
				Expect(w.a.exec(ctx, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")).To(Succeed())
				Expect(w.a.Add(ctx, 2, 30)).To(Succeed())
				Expect(w.a.wallets.Get(ctx, 2)).To(Equal(130))
				w.expectServed(2, 100)
				meanwhile()
				return w.a.Add(ctx, 1, -30)
			})
		}
		err := pay(func() {
			Expect(w.b.InTx(outside, func(ctx context.Context) error { return w.b.Add(ctx, 1, 5) })).To(Succeed())
		})
		var failure *pgconn.PgError
		Expect(errors.As(err, &failure)).To(BeTrue(), "the error is %v", err)
		Expect(failure.Code).To(Equal("40001"))
		w.expectServed(1, 105)
		w.expectServed(2, 100)

		Expect(pay(func() {})).To(Succeed())
		w.expectFollowed(1, 75)
		w.expectFollowed(2, 130)
	})
}, func(recipe string) string { return "with " + recipe }, eachRecipe())

func eachRecipe() (entries []TableEntry) {
	for _, recipe := range recipes {
		entries = append(entries, Entry(nil, recipe))
	}
	return entries
}

var _ = Describe("A large transaction", func() {
	rows := int64(2000) // past the 1,000 keys that Update can lock, or mark one by one
	if long {
		rows = 100_000
	}

	It(fmt.Sprint("touches ", rows, " keys"), func() {
		w := newWorld("pgx", Patience)
		Must(w.admin.Exec(outside, "INSERT INTO wallets SELECT generate_series(5, $1::int), 100", rows))
		sample := func(expect func(int64, int), gold int) {
			expect(1, gold)
			for id := rows; id > 0; id -= rows / 20 {
				expect(id, gold)
			}
		}
		sample(w.expectServed, 100)

		var ending time.Time
		Expect(w.a.InTx(outside, func(ctx context.Context) error {
			began := time.Now()
			Expect(w.a.Cap(ctx, 50)).To(Succeed())
			AddReportEntry("UPDATE and Delete", time.Since(began))
			Expect(w.a.wallets.Get(ctx, rows)).To(Equal(50))
			sample(w.expectServed, 100)
			ending = time.Now()
			return nil
		})).To(Succeed())
		AddReportEntry("COMMIT and the end of the write", time.Since(ending))
		sample(w.expectFollowed, 50)
	})
})
