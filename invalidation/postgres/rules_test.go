package postgres_test

import (
	"context"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/postgres"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

func refusalOf(rule feed.Rule) error {
	ctx, cancel := context.WithTimeout(bg, Patience)
	defer cancel()
	return postgres.Follow(ctx, Must(feed.New(rule)), options())
}

var _ = Describe("Ignore", func() {
	var names *feedtest.Recorder[int]
	BeforeEach(func() { names = feedtest.NewRecorder[int]("names") })

	It("skips an update of only its columns, for its own rule alone", func() {
		runAll(toasted + "; ALTER TABLE players REPLICA IDENTITY FULL; INSERT INTO players (id, name) VALUES (5, repeat('y', 9000))")
		f := lead(options(), feed.Table(names, "players", "id").Ignore("Gold"))
		run("UPDATE players SET gold = 7")
		f.sync()
		Expect(names.Keys()).To(BeEmpty())
		Expect(f.players.Keys()).To(HaveLen(5))

		run("UPDATE players SET gold = 8, name = NULL WHERE id = 1", "UPDATE players SET id = 9 WHERE id = 2", "DELETE FROM players WHERE id = 3",
			"UPDATE players SET name = name || 'z' WHERE id = 5")
		f.sync()
		Expect(names.Keys()).To(ConsistOf(1, 2, 9, 3, 5))
	})

	It("invalidates where the log lacks the old row, and says so once", func() {
		f := lead(options(), feed.Table(names, "players", "id").Ignore("gold"))
		run("UPDATE players SET gold = 7")
		f.sync()
		Expect(names.Keys()).To(ConsistOf(1, 2, 3))
		Expect(strings.Count(string(f.log.Contents()), "cannot apply Ignore")).To(Equal(1))
	})

	It("is refused for an unknown column, and for one that a heeded column is generated from", func() {
		run("ALTER TABLE players ADD worth int GENERATED ALWAYS AS (gold * 2) STORED")
		rule := feed.Table(names, "players", "id")
		Expect(refusalOf(rule.Ignore("glod"))).To(MatchError(ContainSubstring(`"players" has no column glod`)))
		Expect(refusalOf(rule.Ignore("gold"))).To(MatchError(ContainSubstring("worth")))
		Expect(publications()).To(BeEmpty())
		follow(Must(feed.New(rule.Ignore("gold", "worth"))), options())
	})
})

var _ = Describe("Whole", func() {
	It("clears its cache at each change that it does not ignore", func() {
		run("ALTER TABLE players REPLICA IDENTITY FULL")
		roll := feedtest.NewRecorder[string]("roll")
		f := lead(options(), feed.Whole(roll, "players").Ignore("gold"))
		roll.Reset()
		for clears, sql := range []string{"UPDATE players SET gold = 0", "UPDATE players SET name = 'x'", "INSERT INTO players VALUES (7)", "DELETE FROM players"} {
			run(sql)
			f.sync()
			Expect(roll.Clears()).To(Equal(clears), sql)
		}
	})

	It("is refused on a table whose updates would fail", func() {
		run("CREATE TABLE prices (item text)")
		Expect(refusalOf(feed.Whole(feedtest.NewRecorder[int]("prices"), "prices"))).To(MatchError(ContainSubstring("REPLICA IDENTITY FULL")))
	})
})

var _ = It("A key column that ignores case needs Normalize, with which every spelling follows", func() {
	asSuperuser("CREATE EXTENSION citext SCHEMA game")
	run("CREATE DOMAIN nick AS citext", "CREATE TABLE accounts (name nick PRIMARY KEY, state text)", "INSERT INTO accounts VALUES ('Ann', 'welcome')")
	client, conn := open(shared()).client, connect()
	cfg := tier.Config[string, string]{Name: "exact", Load: func(ctx context.Context, name string) (state string, err error) {
		err = conn.QueryRow(ctx, "SELECT state FROM accounts WHERE name = $1::text::nick", name).Scan(&state)
		return state, err
	}}
	Expect(refusalOf(feed.Table(Must(tier.New(client, cfg)), "accounts", "name"))).To(MatchError(MatchRegexp(`"accounts" ignores case.*Normalize`)))

	cfg.Name, cfg.Normalize = "folded", strings.ToLower
	states := Must(tier.New(client, cfg))
	rules := Must(feed.New(feed.Table(states, "accounts", "name")))
	follow(rules, options())
	Expect(states.Get(bg, "ANN")).To(Equal("welcome"))
	run("UPDATE accounts SET state = 'banned'")
	syncs(rules)
	Expect(states.Get(bg, "ann")).To(Equal("banned"))
})
