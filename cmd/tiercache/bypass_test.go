package main

import (
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = Describe("bypass", func() {
	onEachTopology(func(w *world) {
		It("sends every instance to the loader until it is ended, and brings back nothing older", func() {
			players := w.players()
			Expect(gold(players, 7)()).To(BeEquivalentTo(100))
			Expect(gold(players, 8)()).To(BeEquivalentTo(100))

			Expect(w.run("bypass", "player", "--for", "10m")).To(prints("player is bypassed for 10m0s"))
			Eventually(players.Stats).Should(HaveField("Bypassed", true))
			latecomer := w.players()
			for _, amount := range []int64{1, 2} {
				w.gold.Store(amount)
				Expect([]int64{gold(players, 7)(), gold(latecomer, 7)()}).To(HaveEach(amount))
			}

			Expect(w.run("bypass", "player", "--off")).To(prints("player is not bypassed"))
			Eventually(players.Stats).Should(HaveField("Bypassed", false))
			Expect(gold(players, 8)()).To(BeEquivalentTo(2))
			w.gold.Store(3)
			Expect(gold(players, 8)()).To(BeEquivalentTo(2))
		})

		It("shows in caches, doctor, inspect and watch, where the latest counts", func() {
			players := w.players()
			cacheOf[string](w, w.instance().Client, "name")
			out := w.watch()
			Expect(players.Bypass(ctx, time.Hour)).To(Succeed())
			Expect(w.run("bypass", "player", "--for", "10m", "--json")).To(prints(`{"cache":"player","bypass_ms":600000}`))

			const left = `(9m\d+s|10m0s)`
			Expect(w.run("caches").Out).To(MatchRegexp(`\nname .* on .*\nplayer .* bypassed for ` + left))
			Expect(w.doctor(0)["bypass"]).To(And(HaveField("Status", "warn"), HaveField("Detail", MatchRegexp(`^player is bypassed for `+left+`:`))))
			Expect(w.run("inspect", "player", "7").Out).To(MatchRegexp(`\nbypass +.* ends in ` + left))
			Eventually(out).Should(gbytes.Say(`bypass +player until \d{4}-.*\n.* clear +player `))

			Expect(w.run("bypass", "player", "--off")).To(HaveField("Code", 0))
			Eventually(out).Should(gbytes.Say(`bypass +player off `))
			Expect(w.doctor(0)).To(says("bypass", "ok", "no cache"))
			Expect(w.run("caches").Out).NotTo(ContainSubstring("bypassed"))
		})
	})

	Context("on one server", func() {
		w := on(testenv.Standalone)

		It("ends by itself", func() {
			players := w.players()
			Expect(w.run("bypass", "player", "--for", "1s")).To(HaveField("Code", 0))
			Eventually(func() string { return w.run("caches").Out }).Should(ContainSubstring(" on "))
			Eventually(players.Stats).Should(HaveField("Bypassed", false))
		})

		It("is refused for a cache with no loader, which keeps its values", func() {
			sessions := w.players(func(c *playerConfig) { c.Load, c.NoLoader = nil, true })
			Expect(sessions.Set(ctx, 7, player{Gold: 1})).To(Succeed())
			Expect(w.run("bypass", "player", "--for", "10m")).To(failsWith(exitUsage, "NoLoader"))
			Expect(w.inspect(0).State).To(Equal("fresh"))
		})

		It("says what cannot be told without the control record", func() {
			w.players()
			w.asUser("~*", "&*", "+@all", "-zrangebyscore")
			Expect(w.doctor(exitNo)).To(says("bypass", "unchecked", "NOPERM"))
			Expect(w.run("caches")).To(failsWith(exitUnavailable, "NOPERM"))
		})

		DescribeTable("changes nothing when given", func(args, phrase string) {
			fill(w.players(), 7)
			Expect(w.run(strings.Fields("bypass " + args)...)).To(failsWith(exitUsage, phrase))
			Expect(w.inspect(0).State).To(Equal("fresh"))
		},
			Entry("no duration", "player", "either --for"),
			Entry("a duration and --off", "player --for 1m --off", "either --for"),
			Entry("zero", "player --for 0", "--off ends"),
			Entry("a negative duration", "player --for=-1m", "from 1s to 24h"),
			Entry("over a day", "player --for 25h", "from 1s to 24h"),
			Entry("no unit", "player --for 10", "missing unit"),
			Entry("no cache", "--for 1m", "bypass CACHE"),
			Entry("an unknown cache", "players --for 1m", "the known ones are: player"),
		)
	})
})
