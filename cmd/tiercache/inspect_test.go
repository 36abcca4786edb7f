package main

import (
	"context"
	"errors"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// inspect returns the state of player 7.
func (w *world) inspect(code int) inspection {
	GinkgoHelper()
	result := w.run("inspect", "player", "7", "--json")
	Expect(result).To(HaveField("Code", code))
	return decode[inspection](result.Out)
}

type privateCodec struct{ codec.Codec }

func (privateCodec) Name() string { return "private" }

var _ = Describe("inspect", func() {
	onEachTopology(func(w *world) {
		It("shows a fresh value with its age, time left, size and tags", func() {
			start := time.Now()
			fill(w.players(), 7)
			found := w.inspect(0)
			slack := time.Since(start).Milliseconds() + 2

			Expect(found.State).To(Equal("fresh"))
			Expect(found.Entry.Value).To(MatchJSON(`{"Name": "7", "Gold": 100}`))
			Expect(found.Entry.Tags).To(Equal([]string{"all", "of:7"}))
			Expect(found.Entry.Size).To(BeNumerically(">", len("NameGold")))
			Expect(found.Entry.Age).To(BeNumerically("<=", slack))
			Expect(*found.Entry.FreshFor).To(BeNumerically("~", time.Hour.Milliseconds(), slack))
			Expect(*found.Entry.TimeLeft).To(BeNumerically("~", 2*time.Hour.Milliseconds(), slack))
		})

		It("shows what has voided an entry that is still in Redis", func() {
			server := w.instance()
			players := cacheOf[int64](w, server.Client, "player")
			fill(players, 7)
			Expect(server.DeleteTags(ctx, "of:7", "of:8")).To(Succeed())
			Expect(w.inspect(exitNo)).To(And(HaveField("State", "void"), HaveField("Entry.VoidedTags", []string{"of:7"})))

			fill(players, 7)
			Expect(w.inspect(0).State).To(Equal("fresh"))
			Expect(players.Clear(ctx)).To(Succeed())
			Expect(w.inspect(exitNo)).To(And(HaveField("State", "void"), HaveField("Entry.VoidedBy", "clear")))

			fill(players, 7)
			Expect(server.Close(ctx)).To(Succeed()) // or it would restore the record
			Must(w.redis.Client.Del(ctx, w.prefix+":#control").Result())
			Expect(w.inspect(exitNo)).To(And(HaveField("State", "void"), HaveField("Entry.VoidedBy", "epoch")))
		})
	})

	Context("in other states", func() {
		w := on(testenv.Standalone)

		It("reads the key as people type it, and prints rows", func() {
			fill(w.players(func(c *playerConfig) { c.L2TTL = tier.Forever }), 7)
			Expect(w.run("inspect", "player", " 007").Out).To(MatchRegexp(`^key +` + w.prefix + `:player:7
state +fresh
lease +none
age +\S+s
fresh for +\S+s
time left +no end
size +\d+ bytes
tags +all of:7
value +\{.*"Gold":100.*\}
$`))
		})

		It("shows a stale value, and the pause after its refresh has failed", func() {
			players := w.players(func(c *playerConfig) {
				c.L1TTL = 20 * time.Millisecond
				c.Load = func(context.Context, int64) (player, error) { return player{}, errors.New("the database is down") }
			})
			Expect(players.Set(ctx, 7, player{Gold: 1})).To(Succeed())
			Eventually(func() inspection {
				_, _ = players.Get(ctx, 7)
				return w.inspect(0)
			}).Should(And(HaveField("State", "stale"), HaveField("Retry", BeNumerically(">", 0))))
		})

		It("tells a cached not-found from an absent key and from foreign bytes", func() {
			players := w.players(func(c *playerConfig) {
				c.NotFoundTTL = time.Hour
				c.Load = func(context.Context, int64) (player, error) { return player{}, tier.ErrNotFound }
			})
			Expect(w.inspect(exitNo).State).To(Equal("absent"))
			Expect(w.redis.Client.Set(ctx, w.prefix+":player:7", "foreign", 0).Err()).To(Succeed())
			Expect(w.inspect(exitNo).State).To(Equal("absent"))
			Expect(players.Get(ctx, 7)).Error().To(MatchError(tier.ErrNotFound))
			fill(players, 7)
			Expect(w.inspect(0)).To(And(HaveField("State", "not-found"), HaveField("Entry.Value", BeNil())))
		})

		It("shows a load's lease and an Update's lock", func() {
			during := make(chan outcome, 1)
			look := func() { during <- w.run("inspect", "player", "7") }
			players := w.players(func(c *playerConfig) {
				c.LoadTimeout = time.Minute
				c.Load = func(context.Context, int64) (player, error) { look(); return player{}, nil }
			})
			fill(players, 7)
			Expect(<-during).To(And(HaveField("Code", exitNo), HaveField("Out", MatchRegexp(`state +loading\nlease +held`))))
			Expect(players.Update(ctx, 7, func(context.Context) error { look(); return nil })).To(Succeed())
			Expect(<-during).To(And(HaveField("Code", exitNo), HaveField("Out", MatchRegexp(`state +locked\nlock +held`))))
		})

		It("shows both shapes of a value during a deploy, the later first", func() {
			server := w.instance()
			fill(cacheOf[int64](w, server.Client, "player"), 7)
			Eventually(func() millis { return w.inspect(0).Entry.Age }).Should(BeNumerically(">", 2))
			w.gold.Store(5)
			fill(w.players(func(c *playerConfig) {
				c.Version, c.Tags = 2, func(int64, player) []string { return []string{"new"} }
			}), 7)

			found := w.inspect(0)
			Expect(found.Entry.Value).To(MatchJSON(`{"Name": "7", "Gold": 5}`))
			Expect(found.Other.Value).To(MatchJSON(`{"Name": "7", "Gold": 100}`))
			Expect(found.Entry.Shape).NotTo(Equal(found.Other.Shape))

			Expect(server.DeleteTags(ctx, "new")).To(Succeed())
			Expect(w.run("inspect", "player", "7")).To(And(HaveField("Code", 0),
				HaveField("Out", MatchRegexp(`(?s)state +fresh\n.*shape +\w{16}, void\n.*"Gold":5\b.*shape +\w{16}, fresh\n.*"Gold":100`))))
			Expect(server.DeleteTags(ctx, "all")).To(Succeed())
			Expect(w.inspect(exitNo).State).To(Equal("void"))
		})

		It("shows a value that has an annex", func() {
			fill(w.players(), 7)
			store := w.store()
			record := Must(store.Read(store.Key("player", "7")).Entry()).Records()[0]
			record.Annex = []byte("zones")
			stored, _, err := store.Set(ctx, l2.Change{Cache: "player", Text: "7"}, &record)
			Expect(stored, err).To(BeTrue())

			Expect(w.inspect(0)).To(And(HaveField("Entry.Value", MatchJSON(`{"Name": "7", "Gold": 100}`)), HaveField("Other", BeNil())))
			Expect(w.run("inspect", "player", "7").Out).To(MatchRegexp(`annex +5 bytes`))
		})

		It("says, as delete does, that a cache with Normalize takes only normal spellings", func() {
			cacheOf(w, w.instance().Client, "name", func(c *tier.Config[string, player]) { c.Normalize = strings.ToLower })
			Expect(w.run("caches").Out).To(ContainSubstring("Normalize"))
			for _, command := range []string{"inspect", "delete"} {
				Expect(w.run(command, "name", "Ann").Out).To(MatchRegexp(`\nnote.*normal spelling\n$`))
				Expect(decode[map[string]any](w.run(command, "name", "Ann", "--json").Out)).To(HaveKeyWithValue("note", ContainSubstring("normal spelling")))
			}
		})

		It("says when the codec cannot be shown as JSON", func() {
			fill(w.players(func(c *playerConfig) { c.Codec = privateCodec{codec.JSON()} }), 7)
			Expect(w.run("inspect", "player", "7").Out).To(ContainSubstring("cannot be shown as JSON; the codec is private"))
		})

		It("escapes keys, tags and values, and keeps their JSON exact", func() {
			const key = "a\x1b[2J\u009b\u202e\U000e0041\n龙"
			fill(cacheOf[string](w, w.instance().Client, "name"), key)
			text, data := w.run("inspect", "name", key), w.run("inspect", "name", key, "--json")
			for _, result := range []outcome{text, data} {
				Expect(result.Out).To(ContainSubstring("龙"))
				Expect(result.Out).NotTo(MatchRegexp("[\x1b\u009b\u202e\U000e0041]|\n龙"))
			}
			found := decode[inspection](data.Out)
			Expect(found.Key).To(Equal(key))
			Expect(decode[player](string(found.Entry.Value)).Name).To(Equal(key))
		})
	})
})
