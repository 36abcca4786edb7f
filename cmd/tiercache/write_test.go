package main

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("delete and clear", func() {
	onEachTopology(func(w *world) {
		It("reach an instance's L1, and spare what was not named", func() {
			players := w.players()
			fill(players, -1, 2, 3, 4)
			w.gold.Store(50)

			Expect(w.run("delete", "player", "--", "-1", "02")).To(prints("deleted 2 keys of player"))
			Eventually(gold(players, -1)).Should(BeEquivalentTo(50))
			Eventually(gold(players, 2)).Should(BeEquivalentTo(50))
			Expect(gold(players, 3)()).To(BeEquivalentTo(100))

			Expect(w.run("delete", "--tag", "of:3", "--json")).To(prints(`{"deleted_tags":1}`))
			Eventually(gold(players, 3)).Should(BeEquivalentTo(50))
			Expect(gold(players, 4)()).To(BeEquivalentTo(100))

			Expect(w.run("clear", "player")).To(prints("cleared player"))
			Eventually(gold(players, 4)).Should(BeEquivalentTo(50))
		})

		It("leave nothing under a mistyped prefix", func() {
			for _, args := range [][]string{{"delete", "player", "7"}, {"delete", "--tag", "a"}, {"clear", "player"}, {"inspect", "player", "7"}, {"watch"}} {
				Expect(w.run(args...)).To(failsWith(exitUsage, "no cache is known under the prefix", w.prefix))
			}
			Expect(w.storedKeys()).To(BeEmpty())
		})
	})

	Context("with a cache's settings", func() {
		w := on(testenv.Standalone)

		DescribeTable("wait for a Strong instance that does not hear them", func(args ...string) {
			server := w.instance()
			players := cacheOf(w, server.Client, "player", func(c *playerConfig) { c.Strong = true })
			Eventually(func() tier.Source { return Must(players.Lookup(ctx, 7)).Source }).Should(Equal(tier.SourceL1))
			w.gold.Store(50)
			server.link.Stall(testenv.Subscriptions)
			defer server.link.Heal()
			Expect(w.run(args...)).To(HaveField("Code", 0))
			Expect(gold(players, 7)()).To(BeEquivalentTo(50))
		},
			Entry("for a key", "delete", "player", "7"),
			Entry("for a tag", "delete", "--tag", "all"),
			Entry("for the cache", "clear", "player"),
		)

		It("leave the ReplicaLag marker", func() {
			w.players(func(c *playerConfig) { c.ReplicaLag = time.Minute })
			Expect(w.run("delete", "player", "7")).To(HaveField("Code", 0))
			Expect(w.inspect(exitNo).Marker).To(BeNumerically("~", 45_000, 15_001))
		})

		It("add the key to the filter", func() {
			players := w.players(func(c *playerConfig) {
				c.Filter = &tier.Filter[int64]{Capacity: 1000, Keys: func(context.Context) iter.Seq2[int64, error] {
					return func(yield func(int64, error) bool) { yield(1, nil) }
				}}
			})
			Eventually(players.Stats).Should(HaveField("FilterReady", true))
			Expect(players.Get(ctx, 7)).Error().To(MatchError(tier.ErrNotFound))
			Expect(w.run("delete", "player", "7")).To(HaveField("Code", 0))
			Eventually(players.Get).WithArguments(ctx, int64(7)).Should(HaveField("Gold", BeEquivalentTo(100)))
		})

		It("list the known caches for an unknown one", func() {
			w.players()
			cacheOf[string](w, w.instance().Client, "guild")
			Expect(w.run("clear", "Player")).To(failsWith(exitUsage, `"Player"`, "the known ones are: guild player"))
		})

		It("change nothing for a user who lacks a permission, and name it", func() {
			fill(w.players(), 7)
			operator := w.url
			w.asUser("~*", "&*", "+@all", "-hdel")
			Expect(w.run("delete", "player", "7")).To(And(failsWith(exitUnavailable), HaveField("Err", HaveSuffix("+hdel\n"))))
			w.url = operator
			Expect(w.inspect(0).State).To(Equal("fresh"))
		})

		It("do not report success for a write that Redis refused", func() {
			fill(w.players(), 7)
			w.asUser("~"+w.prefix+":#*", "&*", "+@all") // enough to join
			Expect(w.run("delete", "player", "7", "--timeout", "1s")).To(failsWith(exitUnconfirmed, "0 of 1 key confirmed", "run the command again"))
		})

		It("do not report success for a clear that Redis has not answered", func() {
			link := Must(w.redis.NewLink())
			DeferCleanup(link.Close)
			w.players()
			link.Hold(testenv.Script("record"))
			c := &connection{client: link.Client(), store: w.store(), prefix: w.prefix, timeout: time.Second}
			hurried, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			Expect(w.app(nil, GinkgoWriter, GinkgoWriter).clear(hurried, c, "player", false)).To(MatchError(ContainSubstring("the clear was not confirmed")))
			Expect(c.node.Close(ctx)).To(Succeed())
		})
	})

	Context("from standard input", func() {
		w := on(testenv.Standalone)
		BeforeEach(func() {
			server := w.instance()
			fill(cacheOf[int64](w, server.Client, "player"), 7, 8)
			fill(cacheOf[string](w, server.Client, "name"), "7", "8")
		})
		left := func(cache string) int64 {
			return Must(w.redis.Client.Exists(ctx, w.prefix+":"+cache+":7", w.prefix+":"+cache+":8").Result())
		}

		DescribeTable("take lists as people save them", func(cache, input string) {
			Expect(w.pipe(input, "delete", cache)).To(prints("deleted 2 keys of " + cache))
			Expect(left(cache)).To(BeZero())
		},
			Entry("with no last line end", "name", "7\n8"),
			Entry("from Notepad", "name", "\ufeff7\r\n\r\n8\r\n"),
			Entry("from PowerShell", "name", "\xff\xfe7\x00\r\x00\n\x008\x00\r\x00\n\x00"),
			Entry("with padded numbers", "player", "  007\t\n \n+8 \n"),
		)

		DescribeTable("name a line that is wrong or ambiguous, and delete nothing", func(cache, line, phrase string) {
			Expect(w.pipe("7\n"+line+"\n", "delete", cache, "-")).To(failsWith(exitUsage, "line 2", phrase, "nothing was deleted"))
			Expect(left(cache)).To(BeEquivalentTo(2))
		},
			Entry("not a number", "player", "id", "not a decimal integer"),
			Entry("a padded string", "name", "8 ", "spaces around it"),
			Entry("a quoted string", "name", `"8"`, "in quotes"),
			Entry("two columns", "name", "8\tBo", "a tab"),
			Entry("Latin-1", "name", "Jos\xe9", "UTF-8"),
			Entry("an endless line", "name", strings.Repeat("x", 1<<20), "too long"),
		)

		It("take more keys than one batch, up to a limit", func() {
			var input strings.Builder
			for id := 1200; id > 0; id-- {
				fmt.Fprintln(&input, id)
			}
			Expect(w.pipe(strings.Repeat("\n", maxLines+1), "delete", "player")).To(failsWith(exitUsage, "more than 1000000 lines"))
			Expect(w.pipe(input.String(), "delete", "player", "--json")).To(prints(`{"cache":"player","deleted_keys":1200}`))
			Expect(left("player")).To(BeZero())
		})

		It("take tags", func() {
			Expect(w.pipe("of:7\r\nof:9\r\n", "delete", "--tag", "-")).To(prints("deleted 2 tags"))
			Expect(w.inspect(exitNo).State).To(Equal("void"))
		})
	})
})
