package keeping_test

import (
	"context"
	"errors"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

type (
	login      struct{ Player, Level int }
	withRegion struct {
		Player, Level int
		Region        string
	}
	withoutLevel struct{ Player int }
	renamed      struct{ Player, Rank int }
	retyped      struct {
		Player int
		Level  string
	}
)

// build is an instance whose sessions are of type V.
func build[V any](w *World) *tier.Cache[string, V] {
	GinkgoHelper()
	return Must(tier.New(w.Open().Client, tier.Config[string, V]{Name: "session", NoLoader: true, L2TTL: time.Hour}))
}

var _ = Describe("A deploy that changes a NoLoader value", func() {
	OnEachTopology(func(w *World) {
		var old *tier.Cache[string, login]
		BeforeEach(func() {
			old = build[login](w)
			Expect(old.Set(ctx, "ann", login{7, 3})).To(Succeed())
		})

		It("keeps it when a field is added, and for the build before", AlsoReal, func() {
			next := build[withRegion](w)
			Expect(next.Get(ctx, "ann")).To(Equal(withRegion{7, 3, ""}))
			Expect(next.Set(ctx, "bob", withRegion{8, 1, "eu"})).To(Succeed())
			Expect(old.Get(ctx, "bob")).To(Equal(login{8, 1}))
		})

		It("keeps it when a field is removed", func() {
			Expect(build[withoutLevel](w).Get(ctx, "ann")).To(Equal(withoutLevel{7}))
		})

		It("misses it, and leaves it, when a field is renamed or retyped", func() {
			Expect(build[renamed](w).Get(ctx, "ann")).Error().To(MatchError(tier.ErrNotFound))
			Expect(build[retyped](w).Get(ctx, "ann")).Error().To(MatchError(tier.ErrNotFound))
			Expect(build[login](w).Get(ctx, "ann")).To(Equal(login{7, 3}))
		})

		It("does not call it missing while Redis cannot say what it consists of", func() {
			s := w.Open(WithOutageTimeout)
			next := Must(tier.New(s.Client, tier.Config[string, withoutLevel]{Name: "session", NoLoader: true, L2TTL: time.Hour}))
			s.Link.Hold(testenv.Named("hget"), testenv.Key(w.Prefix+":#shapes:session"))
			Expect(next.Get(ctx, "ann")).Error().To(MatchError(tier.ErrUnavailable))
		})
	})
})

type (
	slot    struct{ Player, Bag int64 }
	swapped struct{ Bag, Player int64 }
)

var _ = Describe("A deploy that reorders the fields of a key", func() {
	config := tier.Config[swapped, int64]{Name: "thing", Load: func(_ context.Context, key swapped) (int64, error) { return key.Player, nil }}

	OnEachTopology(func(w *World) {
		var bags *tier.Cache[slot, int64]
		BeforeEach(func() {
			bags = CacheOf(w.Open(), func(key slot) int64 { return key.Player })
			Expect(bags.Get(ctx, slot{Player: 1, Bag: 2})).To(BeEquivalentTo(1))
		})

		It("is refused, with the remedy", AlsoReal, func() {
			Expect(tier.New(w.Open().Client, config)).Error().To(MatchError(And(ContainSubstring("reordered"), ContainSubstring("new Name"))))
		})

		It("serves nobody another's value if it starts while Redis is away, and its Deletes reach the right keys", func() {
			s := w.Open(WithOutageTimeout)
			s.LoseRedis()
			next := Must(tier.New(s.Client, config))
			Expect(next.Get(ctx, swapped{Player: 3, Bag: 1})).To(BeEquivalentTo(3))
			Expect(next.Delete(ctx, swapped{Player: 1, Bag: 2})).To(MatchError(tier.ErrDeferred))
			Expect(bags.Get(ctx, slot{Player: 1, Bag: 3})).To(BeEquivalentTo(1))
			s.RegainRedis()
			Eventually(func() error {
				_, err := next.Get(ctx, swapped{Player: 3, Bag: 1})
				return err
			}).Should(MatchError(ContainSubstring("reordered")))
			Eventually(func() (tier.Result[int64], error) { return bags.Lookup(ctx, slot{Player: 1, Bag: 2}) }).Should(HaveField("Source", tier.SourceLoader))
		})
	})
})

var _ = Describe("DeleteTags", func() {
	OnEachTopology(func(w *World) {
		It("reaches entries from before the cache had Tags", func() {
			w.PayAll([]string{"ann", "bob"}, 100)
			Expect(w.Start().GetMany(ctx, []string{"ann", "bob", "cat"})).To(HaveLen(2))
			a := w.Start(TaggedByID)
			Expect(a.Lookup(ctx, "bob")).To(BeGoldFrom(tier.SourceL2, 100))
			w.PayAll([]string{"ann", "bob", "cat"}, 50)
			Expect(a.Client.DeleteTags(ctx, "ann", "bob", "cat")).To(Succeed())
			Expect(a.GetMany(ctx, []string{"ann", "bob", "cat"})).To(Equal(AllHolding([]string{"ann", "bob", "cat"}, 50)))
		})

		It("reaches such a value without a loader, and no other", func() {
			old := w.Start(noLoader)
			Expect(errors.Join(old.Set(ctx, "ann", 100), old.Set(ctx, "bob", 100))).To(Succeed())
			a := w.Start(noLoader, TaggedByID)
			Expect(a.Client.DeleteTags(ctx, "ann")).To(Succeed())
			Expect(a.GetMany(ctx, []string{"ann", "bob"})).To(Equal(map[string]int{"bob": 100}))
		})
	})

	OnEachMode(func(w *World) {
		It("reaches a row that was missing, by the tags of its key", func() {
			a := w.Start(TaggedByID)
			Expect(a.GetMany(ctx, []string{"ann", "bob"})).To(BeEmpty())
			w.PayAll([]string{"ann", "bob"}, 50)
			Expect(a.Client.DeleteTags(ctx, "ann")).To(Succeed())
			Expect(a.GetMany(ctx, []string{"ann", "bob"})).To(Equal(map[string]int{"ann": 50}))
		})

		It("reaches it by any tag, if Tags cannot do without a value", func() {
			a := w.Start(func(cfg *WalletConfig) {
				cfg.Tags = func(_ string, gold int) []string { return []string{strconv.Itoa(100 / gold)} }
			})
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(tier.ErrNotFound))
			w.DB.Set("ann", 50)
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(tier.ErrNotFound))
			Expect(a.Client.DeleteTags(ctx, "2")).To(Succeed())
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		})
	})
})
