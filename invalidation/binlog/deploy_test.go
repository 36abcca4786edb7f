package binlog_test

import (
	"crypto/sha256"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = Describe("A deploy", func() {
	use(testenv.Standalone)

	It("that changes the rules, many times over, misses nothing, clears only what is new, and leaves one position", func() {
		opts := options(topo.Client)
		opts.Lease = 200 * time.Millisecond
		old := lead(opts)
		for release := 1; release <= feedtest.Deploys(); release++ {
			if rolling := release%2 == 0; !rolling {
				old.stop()
			}
			run(fmt.Sprintf("INSERT INTO players (id) VALUES (%d)", 100+release))
			added := feedtest.NewRecorder[int](fmt.Sprint("cache", release))
			next := start(opts, feed.Table(added, "game.players", "id"))
			next.catchUp()
			old.stop()
			Expect(append(old.players.Keys(), next.players.Keys()...)).To(ContainElement(100 + release))
			Expect(next.players.Clears()+next.marks.Clears()).To(BeZero(), "release %d", release)
			Expect(added.Clears()).To(Equal(1), "release %d", release)

			added.Reset()
			run(fmt.Sprintf("DELETE FROM players WHERE id = %d", 100+release))
			next.catchUp()
			Expect(added.Keys()).To(ConsistOf(100 + release))
			old = next
		}
		Eventually(records).WithArguments(topo.Client).Should(HaveLen(1))
	})

	DescribeTable("takes over the position of the release that recorded no rules", func(prefix string, clears int) {
		status := Must(db.Execute(either("SHOW MASTER STATUS", "SHOW BINARY LOG STATUS")))
		rules := `"game.marks" ["id"] "marks"` + "\n" + `"game.players" ["id"] "players"`
		digest := sha256.Sum256([]byte(addr + "\n" + rules))
		key := fmt.Sprintf("%s:#binlog:%x", prefix, digest[:8])
		position := fmt.Sprintf(`{"file":%q,"offset":%s,"origin":{"server":0,"created":0}}`, Must(status.GetString(0, 0)), Must(status.GetString(0, 1)))
		Must(topo.Client.HSet(bg, key, "position", position).Result())
		Must(topo.Client.Expire(bg, key, 24*time.Hour).Result())
		run("DELETE FROM players WHERE id = 1")

		opts := options(topo.Client)
		opts.Prefix = prefix
		f := start(opts)
		f.catchUp()
		Expect(f.rules.Stats()).To(ConsistOf(HaveField("Rows", BeEquivalentTo(1))))
		Expect(f.players.Clears()).To(Equal(clears))
		if clears > 0 { // once is enough, since it takes a lease
			Eventually(func() (int64, error) { return topo.Client.Exists(bg, key).Result() }).Should(BeZero())
		}
	},
		Entry("with no clear under the fleet's own prefix", "lobby", 0),
		Entry("with one under the default, whose election any fleet may have won", "tier", 1),
	)
})
