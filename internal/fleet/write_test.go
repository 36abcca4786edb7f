package fleet

import (
	"context"
	"fmt"
	"log/slog"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

var _ = Describe("A write", func() {
	cache := func(spec Spec) *Cache { return (&Node{Log: slog.Default()}).newCache(spec, alone{}) }
	wallets, bank, vault := cache(Spec{Name: "wallet"}), cache(Spec{Name: "bank", Strong: true}), cache(Spec{Name: "vault", Strong: true})
	notice := func(cache string, texts ...string) OmegaMatcher {
		return And(HaveField("Cache", cache), HaveField("Items", texts))
	}

	It("has its strong keys acknowledged, in one notice for each cache", func() {
		ch := change{keys: []keyChange{bank.keyChange("ann"), bank.keyChange("bob"), vault.keyChange("ann"), wallets.keyChange("ann")}}
		Expect(ch.toConfirm(receipt{})).To(HaveExactElements(notice("bank", "ann", "bob"), notice("vault", "ann")))
	})

	It("asks again only for the keys whose lock was lost", func() {
		ch := change{keys: []keyChange{bank.keyChange("ann"), bank.keyChange("bob")}}
		Expect(ch.toConfirm(receipt{lockHeld: []bool{true, false}})).To(HaveExactElements(notice("bank", "bob")))
	})

	DescribeTable("of many entries is acknowledged", func(target l2.Target, strong bool, notices int) {
		ch := change{targets: []l2.Target{target}, voids: []*Cache{cache(Spec{Strong: strong})}}
		Expect(ch.toConfirm(receipt{recorded: new(invalidation.Message)})).To(HaveLen(notices))
	},
		Entry("for a strong cache", l2.CacheTarget("bank"), true, 1),
		Entry("for a tag, which a strong cache elsewhere may carry", l2.TagTarget("red"), false, 1),
		Entry("for no other cache", l2.CacheTarget("wallet"), false, 0),
	)

	It("spares later values only where they cannot be loaded again", func() {
		Expect(cache(Spec{NoLoader: true}).keyChange("ann").Spare).NotTo(BeZero())
		Expect(wallets.keyChange("ann").Spare).To(BeZero())
	})

	It("in several batches reports one that was refused before any that was deferred", func() {
		deferred, refused := fmt.Errorf("%w: no reply", ErrDeferred), outboxFull("tags")
		Expect(worse(deferred, refused)).To(MatchError(ErrUnavailable))
		Expect(worse(refused, deferred)).To(MatchError(ErrUnavailable))
		Expect(worse(deferred, nil)).To(MatchError(ErrDeferred))
	})

	It("waits for every abandoned Put of its key, and of no other", func() {
		var all stragglers
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		first, second := all.add("session", "ann"), all.add("session", "ann")
		Expect(all.await(ended, "session", "bob")).To(Succeed())
		first()
		Expect(all.await(ended, "session", "ann")).To(MatchError(context.Canceled))
		second()
		Expect(all.await(ended, "session", "ann")).To(Succeed())
	})
})
