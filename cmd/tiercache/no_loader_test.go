package main

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

func noLoader(c *playerConfig) { c.Load, c.NoLoader = nil, true }

var _ = Describe("On a NoLoader cache", func() {
	w := on(testenv.Standalone)
	var (
		server   instance
		sessions *tier.Cache[int64, player]
		store    *l2.Store
	)
	BeforeEach(func() {
		server = w.instance()
		sessions = cacheOf(w, server.Client, "player", noLoader)
		Expect(sessions.Set(ctx, 7, player{Gold: 1})).To(Succeed())
		Expect(sessions.Set(ctx, 8, player{Gold: 2})).To(Succeed())
		store = w.store()
	})
	void := func(targets ...l2.Target) {
		GinkgoHelper()
		Expect(store.Void(ctx, l2.Stamp{}, nil, targets)).Error().NotTo(HaveOccurred())
	}

	It("clear is refused, unless it is told to discard the values", func() {
		Expect(w.run("clear", "player")).To(failsWith(exitUsage, "NoLoader", "was not cleared", "--discard-values"))
		Expect(w.inspect(0).State).To(Equal("fresh"))
		Expect(w.run("clear", "player", "--discard-values")).To(prints("cleared player"))
		Eventually(func() error { _, err := sessions.Get(ctx, 7); return err }).Should(MatchError(tier.ErrNotFound))
	})

	It("delete removes the key that it names, and no other", func() {
		Expect(w.run("delete", "player", "7")).To(prints("deleted 1 key of player"))
		Expect(w.inspect(exitNo).State).To(Equal("absent"))
		Eventually(func() error { _, err := sessions.Get(ctx, 7); return err }).Should(MatchError(tier.ErrNotFound))
		Expect(w.run("inspect", "player", "8")).To(HaveField("Code", 0))
	})

	It("inspect shows a value that has outlived an epoch, which voids one that has a loader", func() {
		fill(cacheOf[int64](w, server.Client, "guild"), 7)
		Expect(server.Close(ctx)).To(Succeed())
		known := Must(store.Beat(ctx, l2.Pulse{})).Stamp
		Expect(Must(store.Beat(ctx, l2.Pulse{Known: known, Spoilt: known.Epoch})).Stamp.Epoch).To(BeNumerically(">", known.Epoch))

		Expect(w.run("inspect", "guild", "7").Out).To(ContainSubstring("a new epoch"))
		Expect(w.inspect(0).State).To(Equal("fresh"))
	})

	It("inspect shows a value that has outlived the deletion of all tags, until Redis says that one of its own was deleted", func() {
		Expect(server.Close(ctx)).To(Succeed())
		void(l2.AllTags)
		Expect(w.inspect(0).State).To(Equal("fresh"))

		// As pruning leaves a deletion: no instance mirrors it.
		void(l2.TagTarget("of:7"), l2.AllTags)
		counter := Must(w.redis.Client.ZScore(ctx, store.ControlKey(), "t:of:7").Result())
		Expect(w.redis.Client.Do(ctx, "zadd", store.ControlKey(), counter/(1<<53), "t:of:7").Err()).To(Succeed())
		Expect(w.inspect(exitNo)).To(And(HaveField("State", "void"), HaveField("Entry.VoidedTags", []string{"of:7"})))
	})
})

var _ = It("With a NoLoader cache, doctor advises nothing that would end its values", func() {
	w := ownWorld("--maxmemory", "100mb", "--maxmemory-policy", "noeviction")
	w.players(noLoader)
	Expect(w.doctor(0)).To(And(says("eviction", "ok", "keeps the values of player"), says("persistence", "warn", "a restart can end the values of player")))

	Expect(w.redis.OnMasters("CONFIG", "SET", "maxmemory-policy", "volatile-lru", "save", "3600 1")).To(Succeed())
	Expect(w.doctor(0)).To(And(says("eviction", "warn", "can evict the values of player"), says("persistence", "warn", "RDB snapshots")))

	Expect(w.redis.OnMasters("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "1")).To(Succeed())
	Expect(w.run("doctor").Out).To(And(ContainSubstring("the server is full"), Not(MatchRegexp(`-lru|appendonly no|remove the old files`))))
})
