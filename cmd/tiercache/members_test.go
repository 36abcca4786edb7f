package main

import (
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Among the members", func() {
	w := on(testenv.Standalone)
	table := func() string { return w.prefix + ":#members:{" + w.prefix + ":#control}" }

	It("doctor names each cache whose settings differ, until the other build has left", func() {
		old, next := w.instance(), w.instance()
		cacheOf[string](w, old.Client, "guild")
		cacheOf[string](w, old.Client, "name")
		cacheOf(w, old.Client, "player", func(c *tier.Config[string, player]) { c.ReplicaLag = time.Second })
		cacheOf[string](w, next.Client, "guild")
		cacheOf(w, next.Client, "name", func(c *tier.Config[string, player]) { c.Normalize = strings.ToLower })
		cacheOf(w, next.Client, "player", func(c *tier.Config[string, player]) { c.Strong = true })
		Expect(w.run("doctor").Out).To(MatchRegexp(
			`ok +members +2 instances\nwarn +members +instances differ on name: Normalize\n.*L1TTL\nwarn +members +instances differ on player: Strong, ReplicaLag\n`))

		Expect(old.Close(ctx)).To(Succeed())
		Expect(w.doctor(0)).To(says("members", "ok", "1 instance"))
	})

	It("doctor counts those that owe invalidations, but not those that have lapsed", func() {
		now := Must(w.redis.Client.Time(ctx).Result())
		owing := func(renewed time.Time) string { return fmt.Sprintf("%016d%016d0profile", renewed.UnixMicro(), 0) }
		Expect(w.redis.Client.HSet(ctx, table(), "000000000000000a", owing(now.Add(time.Second)), "000000000000000b", owing(now.Add(-time.Minute))).Err()).To(Succeed())
		Expect(w.doctor(0)).To(says("members", "warn", "1 instance, 1 with invalidations still to deliver"))
	})

	It("doctor names a damaged table, and what the last release has left", func() {
		Expect(w.redis.Client.HSet(ctx, table(), "state", "x").Err()).To(Succeed())
		Expect(w.doctor(0)).To(says("members", "warn", "corrupt"))
		Expect(w.redis.Client.Set(ctx, table(), "x", 0).Err()).To(Succeed())
		Expect(w.doctor(0)).To(says("members", "warn", "not a hash"))
		Expect(w.redis.Client.HSet(ctx, w.prefix+":#history", "1", 1).Err()).To(Succeed())
		Expect(w.doctor(0)).To(says("members", "warn", "#history is left of the previous release"))
	})

	It("a command leaves no member behind, and causes no refresh", func() {
		server := w.instance()
		cacheOf[int64](w, server.Client, "player")
		guilds := cacheOf[int64](w, server.Client, "guild")
		fill(guilds, 7)
		settings := Must(w.redis.Client.HGet(ctx, table(), "settings").Result()) // where a refresh is ordered
		for _, command := range []string{"inspect guild 7", "delete player 7", "delete --tag of:8", "clear player", "bypass player --for 1m"} {
			Expect(w.run(strings.Fields(command)...)).To(HaveField("Code", 0), command)
			var members []string
			Expect(w.redis.Client.HKeys(ctx, table()).Val()).To(ContainElement(MatchRegexp(`^[0-9a-f]{16}$`), &members))
			Expect(members).To(HaveLen(1), command)
		}
		Expect(w.redis.Client.HGet(ctx, table(), "settings").Result()).To(Equal(settings))
		fill(guilds, 7)
		Expect(guilds.Stats()).To(And(HaveField("Loads", BeEquivalentTo(1)), HaveField("StaleAnswers", BeZero())))
	})

	It("delete honours the strictest settings, though another build has registered the cache since", func() {
		w.players(func(c *playerConfig) { c.ReplicaLag = time.Minute })
		w.players()
		Expect(w.run("delete", "player", "7")).To(HaveField("Code", 0))
		Expect(w.inspect(exitNo).Marker).To(BeNumerically(">", 30_000))
	})
})
