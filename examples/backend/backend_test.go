package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var bg = context.Background()

func TestMain(m *testing.M) {
	if url := os.Getenv(childURL); url != "" {
		if err := serve(url); err != nil {
			panic(err)
		}
		return
	}
	m.Run()
}

func TestBackend(t *testing.T) { RunSuite(t, "backend") }

func numberFrom(variable string, otherwise int64) int64 {
	return Must(strconv.ParseInt(cmp.Or(os.Getenv(variable), fmt.Sprint(otherwise)), 10, 64))
}

// randomSQL returns a transaction, which a constraint may refuse.
func randomSQL(dice *rand.Rand) string {
	name := names[dice.IntN(len(names))]
	name = []string{name, strings.ToLower(name), strings.ToUpper(name)}[dice.IntN(3)]
	usual := []string{
		"INSERT INTO players (id, name, guild) VALUES (:player, ':name', (SELECT id FROM guilds WHERE id = :guild))",
		"INSERT INTO players (id, name) VALUES (:player, ':name') ON CONFLICT (id) DO UPDATE SET gold = :gold",
		"UPDATE players SET name = ':name' WHERE id = :player",
		"UPDATE players SET guild = :guild WHERE id = :player",
		"UPDATE players SET last_seen = now() WHERE id <= :player",
		"UPDATE players SET gold = gold + :gold, last_seen = now()",
		"INSERT INTO items (owner, kind) SELECT id, ':name' FROM players WHERE id IN (:player, :other)",
		"UPDATE items SET owner = :other WHERE owner = :player; UPDATE players SET gold = gold - :gold WHERE id = :other",
		"DELETE FROM items WHERE id = (SELECT min(id) FROM items WHERE owner = :player)",
		"INSERT INTO guilds VALUES (:guild, ':name') ON CONFLICT (id) DO UPDATE SET name = excluded.name",
		"INSERT INTO prices VALUES (lower(':name'), :gold) ON CONFLICT (kind) DO UPDATE SET gold = excluded.gold",
		"SET LOCAL synchronous_commit = off; UPDATE players SET gold = :gold WHERE id = :player",
	}
	rare := []string{
		"DELETE FROM players WHERE name = ':name'",
		"DELETE FROM guilds WHERE id = :guild",
		"UPDATE players SET id = :other WHERE id = :player",
		"DELETE FROM prices WHERE gold > :gold",
		"TRUNCATE items",
		"ALTER TABLE players ALTER gold TYPE bigint USING gold + 1",
		"BEGIN; DELETE FROM players; ROLLBACK",
	}
	choice := usual
	if dice.IntN(6) == 0 {
		choice = rare
	}
	upTo := func(n int) string { return strconv.Itoa(1 + dice.IntN(n)) }
	return strings.NewReplacer(":player", upTo(lastPlayer), ":other", upTo(lastPlayer), ":guild", upTo(lastGuild), ":gold", upTo(99), ":name", name).
		Replace(choice[dice.IntN(len(choice))])
}

var _ = Describe("The backend", func() {
	// SEED=n repeats the writes and the kills, and ROUNDS=n makes the run longer.
	It("has in every cache what the database has after each Sync, under random SQL and while instances are killed", func() {
		const roundsPerKill = 40
		seed := numberFrom("SEED", GinkgoRandomSeed())
		dice := rand.New(rand.NewPCG(uint64(seed), 0))
		server, redis := Must(testenv.StartPostgres()), EmptyRedis(testenv.Standalone)
		DeferCleanup(server.Stop)
		url := "postgres://postgres@" + server.Addr + "/postgres?sslmode=disable"
		db := Must(pgx.Connect(bg, url))
		DeferCleanup(db.Close, bg)
		Must(db.Exec(bg, schema))

		fleet := []*instance{startInstance(url, redis), startInstance(url, redis)}
		write := func() {
			sql := randomSQL(dice)
			GinkgoWriter.Println(sql)
			_, err := db.Exec(bg, sql)
			if refused, ok := errors.AsType[*pgconn.PgError](err); !ok || !strings.HasPrefix(refused.Code, "23") {
				Expect(err).NotTo(HaveOccurred())
			}
		}
		active := 0
		for round := 1; round <= int(numberFrom("ROUNDS", 4*roundsPerKill)); round++ {
			for range 1 + dice.IntN(4) {
				write()
			}
			if round%roundsPerKill == roundsPerKill/2 {
				victim := (active + max(dice.IntN(4)-2, 0)) % len(fleet) // mostly the one that follows
				fleet[victim].Kill()
				write()
				fleet[victim] = startInstance(url, redis)
			}
			first := dice.IntN(len(fleet)) // the second's Sync has less to do
			for _, i := range []int{first, 1 - first} {
				r := fleet[i].report()
				Expect(r.View).To(Equal(truth(db)), "SEED=%d, round %d, instance %d", seed, round, i)
				if r.Active {
					active = i
				}
			}
		}

		By("not loading everything anew, which would pass too")
		Eventually(func() int64 {
			before := fleet[0].report().Loads + fleet[1].report().Loads
			Must(db.Exec(bg, "UPDATE players SET last_seen = now()"))
			return fleet[0].report().Loads + fleet[1].report().Loads - before
		}).Should(BeZero())
	})

	It("never calls Delete, Set, Update or Clear", func() {
		for _, file := range Must(filepath.Glob("*.go")) {
			if !strings.HasSuffix(file, "_test.go") {
				Expect(string(Must(os.ReadFile(file)))).NotTo(MatchRegexp(`\.(Delete|DeleteTags|Set|Update|Clear)\(`), file)
			}
		}
	})

	It("plays its scenes on a PostgreSQL of its own", func() {
		var out strings.Builder
		Expect(run(bg, &out)).To(Succeed())
		Expect(out.String()).To(And(
			MatchRegexp(`for 50\n  Owls \[\{1 Ann 120\} \{2 Bo 50\}\]; Bo's bag \[\{1 sword\}\]; .* ANN is Ann; queries: 3\n`),
			MatchRegexp(`seen online\n.* queries: 0\n`),
			HaveSuffix("  Owls [{1 Annie 130} {3 Cy 110}]; Bo's bag []; prices [{shield 10} {sword 15}]; ANN is nobody; queries: 2\n"),
		))
	})
})
