package feed_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
)

var suite *testing.T

func TestFeed(t *testing.T) {
	suite = t
	RunSuite(t, "feed")
}

type slot struct {
	Realm string
	Index int32
}

// game is a feed over caches with every sort of key.
type game struct {
	*feed.Feed
	players *feedtest.Recorder[uint64]
	names   *feedtest.Recorder[string]
	slots   *feedtest.Recorder[slot]
	tokens  *feedtest.Recorder[[4]byte]
	motd    *feedtest.Recorder[string]
}

func newGame() *game {
	g := &game{
		players: feedtest.NewRecorder[uint64]("players"), names: feedtest.NewRecorder[string]("names"),
		slots: feedtest.NewRecorder[slot]("slots"), tokens: feedtest.NewRecorder[[4]byte]("tokens"),
		motd: feedtest.NewRecorder[string]("motd"),
	}
	var err error
	if g.Feed, err = feed.New(
		feed.Table(g.players, "game.players", "id"),
		feed.Table(g.names, "game.players", "name"),
		feed.Table(g.players, "`Game`.`Wallets`", " Owner "),
		feed.Table(g.slots, "slots", "realm", "idx"),
		feed.Table(g.tokens, "public.tokens", "token"),
		feed.Plain(g.motd),
	); err != nil {
		panic(err)
	}
	return g
}

func (g *game) apply(message string) error { return g.Apply(context.Background(), []byte(message)) }

// effects lists what was invalidated, as "cache:key", or "cache:*" for a clear.
func (g *game) effects() []string {
	return describe(describe(describe(describe(describe(nil, g.players), g.names), g.slots), g.tokens), g.motd)
}

func describe[K comparable](out []string, cache *feedtest.Recorder[K]) []string {
	for _, key := range cache.Keys() {
		out = append(out, fmt.Sprintf("%s:%v", cache.Name(), key))
	}
	for range cache.Clears() {
		out = append(out, cache.Name()+":*")
	}
	return out
}

func invalidates(message string, effects ...string) {
	g := newGame()
	Expect(g.apply(message)).To(Succeed())
	Expect(g.effects()).To(ConsistOf(effects))
}

func sample(name string) string {
	data, err := os.ReadFile("testdata/" + name + ".json")
	if err != nil {
		panic(err)
	}
	return string(data)
}

var _ = Describe("Rules", func() {
	ids := feedtest.NewRecorder[int]("ids")

	DescribeTable("are refused by cause",
		func(cause string, rules ...feed.Rule) {
			Expect(feed.New(rules...)).Error().To(MatchError(ContainSubstring(cause)))
		},
		Entry("none", "no rules"),
		Entry("a zero rule", "rule 2 is empty", feed.Plain(ids), feed.Rule{}),
		Entry("a nil cache", "cache is nil", feed.Table((*feedtest.Recorder[int])(nil), "t", "id")),
		Entry("no table", "not the name of a table", feed.Table(ids, "", "id")),
		Entry("a pattern", "one rule for each", feed.Table(ids, "game.players_*", "id")),
		Entry("no column", "one column for each part", feed.Table(ids, "t")),
		Entry("too few columns", "Realm string, Index int32", feed.Table(feedtest.NewRecorder[slot]("s"), "t", "realm")),
		Entry("a pattern for Whole", "one rule for each", feed.Whole(ids, "prices_*")),
		Entry("an ignored key column", "ignores its key column id", feed.Table(ids, "t", "id").Ignore("seen", "ID")),
		Entry("nothing to ignore", "name each column", feed.Table(ids, "t", "id").Ignore()),
		Entry("Ignore without a table", "use it on Table or Whole", feed.Plain(ids).Ignore("seen")),
		Entry("an impossible key type", "float", feed.Plain(feedtest.NewRecorder[float64]("f"))),
	)
})

var _ = Describe("Apply", func() {
	It("makes one call to a cache for many messages, tables and repeats", func(ctx SpecContext) {
		g := newGame()
		Expect(g.Apply(ctx,
			[]byte(`{"cache":"players","keys":[1,2,1]}`),
			[]byte(canal("wallets", "INSERT", `[{"owner":"3"}]`, `null`)),
			[]byte(debezium("players", "c", `null`, `{"id":2,"name":null}`)),
		)).To(Succeed())
		Expect(g.players.Keys()).To(ConsistOf(uint64(1), uint64(2), uint64(3)))
		Expect(g.players.Deletes()).To(Equal(1))
	})

	It("applies all that it can read of a bad message and its neighbours", func(ctx SpecContext) {
		g := newGame()
		err := g.Apply(ctx, []byte(`{"cache":"players","key":1}`), []byte(canal("players", "DELETE", `[{"id":"x","name":"Al"},{"id":"2","name":"Bo"}]`, `null`)))
		Expect(err).To(MatchError(feed.ErrUnreadable))
		Expect(err).To(MatchError(ContainSubstring("number 2 of 2")))
		Expect(g.effects()).To(ConsistOf("players:*", "names:Al", "names:Bo", "players:1"))
	})

	It("asks for a retry when a cache fails, even beside an unreadable message", func(ctx SpecContext) {
		g, away := newGame(), errors.New("away")
		g.players.Fail(away)
		err := g.Apply(ctx, []byte(`{"cache":"motd"}`), []byte(sample("canal")))
		Expect(err).To(MatchError(away))
		Expect(err).NotTo(MatchError(feed.ErrUnreadable))
		Expect(g.names.Keys()).To(HaveLen(3))
	})

	It("reads a message of the largest size, and refuses one byte more", func() {
		message := `{"cache":"players","key":1}`
		message += strings.Repeat(" ", feed.MaxMessageSize-len(message))
		invalidates(message, "players:1")
		Expect(newGame().apply(message + " ")).To(And(MatchError(feed.ErrUnreadable), MatchError(ContainSubstring("over the limit"))))
	})
})
