package main

import (
	"os"
	"os/exec"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = Describe("watch", func() {
	onEachTopology(func(w *world) {
		It("prints keys, tags and clears, escaped", func() {
			server := w.instance()
			names := cacheOf[string](w, server.Client, "name")
			out := w.watch()
			Expect(names.Delete(ctx, "a b\x1b")).To(Succeed())
			Eventually(out).Should(gbytes.Say(`^\d\d:\d\d:\d\d\.\d+ keys +name "a b\\x1b" +\(from [0-9a-f]{16}\)\n`))
			Expect(server.DeleteTags(ctx, "guild:3", "\r")).To(Succeed())
			Eventually(out).Should(gbytes.Say(`tags +guild:3 "\\r"`))
			Expect(names.Clear(ctx)).To(Succeed())
			Eventually(out).Should(gbytes.Say(`clear +name `))
		})
	})

	Context("on one server", func() {
		w := on(testenv.Standalone)
		publish := func(payload []byte) {
			Expect(w.redis.Client.Publish(ctx, w.prefix+":#bus:0", payload).Err()).To(Succeed())
		}

		It("leaves out other caches, wake-ups, and the repeats of a Strong write", func() {
			strong := func(c *playerConfig) { c.Strong = true }
			players, names := w.players(strong), cacheOf[string](w, w.instance().Client, "name")
			w.players(strong)
			out := w.watch("player", "--json")
			Expect(names.Delete(ctx, "a")).To(Succeed())
			publish((&invalidation.Message{Kind: invalidation.Wake, Cache: "player", Items: []string{"6"}}).Encode())
			Expect(players.Delete(ctx, 7)).To(Succeed())
			Expect(players.Clear(ctx)).To(Succeed())
			publish((&invalidation.Message{Kind: invalidation.NewEpoch}).Encode())
			Eventually(out).Should(gbytes.Say(`"epoch".*\n`))

			var seen []string
			for line := range strings.Lines(string(out.Contents())) {
				e := decode[event](line)
				seen = append(seen, strings.TrimSpace(e.Event+" "+e.Cache+" "+strings.Join(e.Keys, ",")))
			}
			Expect(seen).To(Equal([]string{"listening", "keys player 7", "clear player", "epoch"}))
		})

		It("shows the writes of the last release, which come in no batch", func() {
			w.players()
			out := w.watch()
			publish((&invalidation.Message{Kind: invalidation.Keys, Origin: 0xa, Cache: "player", Items: []string{"7"}}).Encode())
			Eventually(out).Should(gbytes.Say(`keys +player 7 +\(from 0+a\)`))
		})

		It("shows that Redis has lost a write, and its replay", func() {
			server := w.instance()
			players := cacheOf[int64](w, server.Client, "player")
			out, stream, record := w.watch(), w.prefix+":#log:{0}", w.prefix+":#term:{0}"
			backup := w.redis.Client.TxPipeline()
			for _, key := range []string{stream, record} {
				backup.RestoreReplace(ctx, key, 0, Must(w.redis.Client.Dump(ctx, key).Result()))
			}
			Expect(players.Delete(ctx, 7)).To(Succeed())
			Must(backup.Exec(ctx))
			Eventually(out).Should(gbytes.Say(`keys +player 7 .*\n.*lost +log 0 went back.*\n.*keys +player 7 .*\n.*mended +1 write .*: player 7 `))
			Eventually(server.Stats).Should(HaveField("Replayed", BeEquivalentTo(1)))
			Expect(w.doctor(0)).To(says("log", "ok", "term 2"))
		})

		It("does not take the records that void nothing for clears", func() {
			players := w.players()
			out := w.watch()
			Expect(players.Set(ctx, 7, player{Name: strings.Repeat("x", l2.LargeSize)})).To(Succeed())
			Eventually(out).Should(gbytes.Say(`large +player has large values`))
			publish((&invalidation.Message{Kind: invalidation.Void, Items: []string{
				"c:player#unknown", string(l2.RetentionTarget(time.Hour)), string(l2.LineageTarget), string(l2.RestoredTarget), string(l2.AllTags),
			}}).Encode())
			Eventually(out).Should(gbytes.Say(`restored +clears.*\n.* all-tags`))
			Expect(string(out.Contents())).NotTo(ContainSubstring(" clear "))
		})

		It("says that a message which it cannot read was lost", func() {
			w.players()
			out := w.watch()
			publish([]byte("noise"))
			Eventually(out).Should(gbytes.Say(`lost +messages may have been lost: malformed.*\n.*listening`))
		})

		It("fails if it may not subscribe", func() {
			w.players()
			w.asUser("~*", "+@all")
			Expect(w.run("watch")).To(failsWith(exitUnavailable, "NOPERM", "doctor"))
		})

		It("runs as a process that reads its environment and ends cleanly on a signal", func() {
			w.players()
			cmd := exec.Command(os.Args[0], "watch")
			cmd.Env = append(os.Environ(), asCommand+"=1", "TIERCACHE_REDIS="+w.url, "TIERCACHE_PREFIX="+w.prefix)
			process := Must(gexec.Start(cmd, GinkgoWriter, GinkgoWriter))
			DeferCleanup(func() { process.Kill() })
			Eventually(process).Should(gbytes.Say("listening"))
			Eventually(process.Interrupt()).Should(gexec.Exit(0))
		})
	})

	It("says when its subscription breaks or falls silent, and carries on", func() {
		w := ownWorld()
		players := w.players()
		out := w.watch("--timeout", "2s")
		Expect(w.redis.OnMasters("CLIENT", "KILL", "TYPE", "pubsub")).To(Succeed())
		Eventually(out).Should(gbytes.Say(`lost +messages may have been lost.*\n.*listening`))

		server := w.redis.Masters()[0]
		Expect(server.Pause()).To(Succeed())
		Eventually(out).Should(gbytes.Say(`lost +messages may have been lost`))
		Expect(server.Resume()).To(Succeed())
		Eventually(func() *gbytes.Buffer {
			_ = players.Delete(ctx, 7) // deferred until the instance has recovered too
			return out
		}).Should(gbytes.Say(`listening\n(?s:.*)keys +player 7`))
	})

	It("drops events for a reader that has stopped, and marks the gap", func() {
		w := &watcher{listening: true}
		for range 2 * maxBacklog {
			w.Received(&invalidation.Message{Kind: invalidation.Keys, Origin: 1, Cache: "player", Items: []string{"7"}})
		}
		events := w.take()
		Expect(events).To(HaveLen(maxBacklog + 1))
		Expect(events[maxBacklog].Event).To(Equal("lost"))
	})
})
