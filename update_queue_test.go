package tiercache_test

import (
	"context"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
)

var _ = Describe("Those who waited for an Update without Redis", func() {
	// begin starts an Update, whose write runs until end is called.
	begin := func(a *instance, id string) (end func()) {
		entered, leave := make(chan struct{}), make(chan struct{})
		updated := async(func() (bool, error) {
			return true, a.Update(ctx, id, func(context.Context) error { close(entered); <-leave; return nil })
		})
		Eventually(entered).Should(BeClosed())
		return func() {
			close(leave)
			Eventually(updated).Should(Receive())
		}
	}

	It("do not then wait for each other", func() {
		w := newWorld(sharedTopology(testenv.Standalone))
		w.db.set("ann", 100)
		a := w.start(func(cfg *walletConfig) { cfg.Strong = true })
		end := begin(a, "ann")
		a.link.Cut(testenv.All)
		Eventually(a.client.Stats).Should(HaveField("RedisUp", false))

		slow := w.db.hold()
		first := async(a.gold("ann"))
		Consistently(slow.caught).ShouldNot(BeClosed())
		end()
		Eventually(slow.caught).Should(BeClosed())

		Eventually(async(a.gold("ann"))).Should(Receive(Equal(ok(100))))
		slow.release()
		Eventually(first).Should(Receive(Equal(ok(100))))
	})

	It("do not hold the next Update up while they queue in the background", func() {
		w := newWorld(nil)
		w.db.set("ann", 100)
		a := w.start(func(cfg *walletConfig) { cfg.MaxLoads = 2 })
		pinned := must(a.Pin(ctx, "ann"))
		warming := w.db.hold() // takes the one background turn
		async(func() (bool, error) { return true, a.Warm(ctx, slices.Values([]string{"bob"}), nil) })
		Eventually(warming.caught).Should(BeClosed())

		end := begin(a, "ann")
		Consistently(func() bool { _, current := pinned.Value(); return current }).Should(BeFalse())
		end()

		begin(a, "ann")()
	})
})
