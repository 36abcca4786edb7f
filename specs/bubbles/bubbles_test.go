// What a game's own tests get. These specs make their own bubbles, so they run outside of any.
package bubbles_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

var suite *testing.T

func TestBubbles(t *testing.T) {
	suite = t
	RunSuite(t, "Bubbles")
}

var _ = Describe("A LocalOnly client under testing/synctest", func() {
	ctx := context.Background()

	// withShop plays on a cache of one value, which lasts an hour and is the number of its load.
	withShop := func(play func(stock func() (int, error))) {
		client, err := tier.Open(tier.Options{LocalOnly: true})
		Expect(err).NotTo(HaveOccurred())
		defer func() { Expect(client.Close(ctx)).To(Succeed()) }()
		loads := 0
		shop, err := tier.New(client, tier.Config[string, int]{
			Name: "shop", L1TTL: 48 * time.Hour, L2TTL: 48 * time.Hour,
			Load:      func(context.Context, string) (int, error) { loads++; return loads, nil },
			ExpiresAt: func(string, int) time.Time { return time.Now().Add(time.Hour) },
		})
		Expect(err).NotTo(HaveOccurred())
		play(func() (int, error) { return shop.Get(ctx, "stock") })
	}
	// inBubble closes its channel once the bubble has ended, which a goroutine left behind would prevent.
	inBubble := func(body func()) <-chan struct{} {
		done := make(chan struct{})
		go func() {
			defer close(done)
			synctest.Test(suite, func(*testing.T) {
				defer GinkgoRecover()
				body()
			})
		}()
		return done
	}
	anHourPasses := func(stock func() (int, error)) {
		Expect(stock()).To(Equal(1))
		time.Sleep(time.Hour - time.Second)
		Expect(stock()).To(Equal(1))
		time.Sleep(time.Second)
		Expect(stock()).To(Equal(2))
	}

	It("ends a value at its virtual time", func() {
		Eventually(inBubble(func() { withShop(anHourPasses) })).Should(BeClosed())
	})

	It("has no timer that would keep a century from passing", func() {
		Eventually(inBubble(func() {
			withShop(func(stock func() (int, error)) {
				anHourPasses(stock)
				time.Sleep(100 * 365 * 24 * time.Hour)
				Expect(stock()).To(Equal(3))
			})
		})).Should(BeClosed())
	})

	It("keeps its own time beside another bubble, and beside a client in real time", func() {
		withShop(func(realStock func() (int, error)) {
			Expect(realStock()).To(Equal(1))
			opened, resume := make(chan struct{}), make(chan struct{}) // made outside, so they stop a bubble's time
			paused := inBubble(func() {
				withShop(func(stock func() (int, error)) {
					Expect(stock()).To(Equal(1))
					close(opened)
					<-resume
					anHourPasses(stock)
				})
			})
			Eventually(opened).Should(BeClosed())
			Eventually(inBubble(func() { withShop(anHourPasses) })).Should(BeClosed())
			close(resume)
			Eventually(paused).Should(BeClosed())
			Expect(realStock()).To(Equal(1))
		})
	})
})
