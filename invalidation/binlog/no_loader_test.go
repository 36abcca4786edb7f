package binlog_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = Describe("A NoLoader cache", func() {
	use(testenv.Standalone)

	It("outlives the first start, DDL and an XA commit, loses its changed keys, and is cleared by TRUNCATE", func() {
		sessions := feedtest.NewNoLoader[int]("sessions")
		f := lead(options(topo.Client), feed.Table(sessions, "game.players", "id"))
		run("ALTER TABLE players DROP gold", "XA START 'x'", "DELETE FROM players WHERE id = 2", "XA END 'x'", "XA PREPARE 'x'", "XA COMMIT 'x'")
		f.catchUp()
		Expect(f.players.Clears()).NotTo(BeZero())
		Expect(sessions.Clears()).To(BeZero())
		Expect(sessions.Keys()).To(ContainElement(2))

		run("TRUNCATE players")
		Eventually(sessions.Clears).ShouldNot(BeZero())
	})
})
