package writing_test

import (
	"context"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = Describe("Those who waited for an Update without Redis", func() {
	// begin starts an Update, whose write runs until end is called.
	begin := func(a *Instance, id string) (end func()) {
		entered, leave := make(chan struct{}), make(chan struct{})
		updated := Async(func() (bool, error) {
			return true, a.Update(ctx, id, func(context.Context) error { close(entered); <-leave; return nil })
		})
		Eventually(entered).Should(BeClosed())
		return func() {
			close(leave)
			Eventually(updated).Should(Receive())
		}
	}

	It("do not then wait for each other", func() {
		w := NewWorld(SharedTopology(testenv.Standalone))
		w.DB.Set("ann", 100)
		a := w.Start(func(cfg *WalletConfig) { cfg.Strong = true })
		end := begin(a, "ann")
		a.Link.Cut(testenv.All)
		Eventually(a.Client.Stats).Should(HaveField("RedisUp", false))

		slow := w.DB.Hold()
		first := Async(a.Gold("ann"))
		Consistently(slow.Caught).ShouldNot(BeClosed())
		end()
		Eventually(slow.Caught).Should(BeClosed())

		Eventually(Async(a.Gold("ann"))).Should(Receive(Equal(OK(100))))
		slow.Release()
		Eventually(first).Should(Receive(Equal(OK(100))))
	})

	It("do not hold the next Update up while they queue in the background", func() {
		w := NewWorld(nil)
		w.DB.Set("ann", 100)
		a := w.Start(func(cfg *WalletConfig) { cfg.MaxLoads = 2 })
		pinned := Must(a.Pin(ctx, "ann"))
		warming := w.DB.Hold() // takes the one background turn
		Async(func() (bool, error) { return true, a.Warm(ctx, slices.Values([]string{"bob"}), nil) })
		Eventually(warming.Caught).Should(BeClosed())

		end := begin(a, "ann")
		Consistently(func() bool { _, current := pinned.Value(); return current }).Should(BeFalse())
		end()

		begin(a, "ann")()
	})
})
