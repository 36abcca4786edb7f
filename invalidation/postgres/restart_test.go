package postgres_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
)

var _ = Describe("When the server starts again", func() {
	It("an asynchronous commit that a crash took back leaves the cache", func() {
		i := join(shared())
		run("RESET ROLE", "SET synchronous_commit = off")
		setGold(999) // whether the crash takes it back or not, the follower cannot know
		i.sees(999)
		clears := i.rules.Stats()[0].Clears
		restart()
		syncs(i.rules)
		Expect(i.rules.Stats()[0].Clears).To(BeNumerically(">", clears))
	})

	It("a restored disk clears the cache and is followed, even once its log has grown past the position", func() {
		join(shared()).stop()
		server.Shutdown()
		restore := Must(server.Snapshot())
		restart()
		before := join(shared())
		setGold(999)
		before.sees(999)
		before.stop()

		Expect(restore()).To(Succeed())
		restart()
		run("UPDATE players SET gold = 5 WHERE id = 2", "CREATE TABLE matches AS SELECT generate_series(1, 10000)")
		after := join(shared())
		after.sees(100)
		setGold(7)
		after.sees(7)
	})
})
