package mending_test

import (
	"errors"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
)

var _ = Describe("A tail that has overflowed", VirtualOnly, func() {
	It("does not take a lost write that it never heard for one that it has forgotten", func() {
		f := startWarm(testenv.Standalone)
		f.pay(f.a, f.ids[1], 100)
		goBack := f.markPresent(f.own("control"))
		f.pay(f.a, f.ids[0], 50)
		late := f.StartForOutage()
		other := f.Wallets(f.a.Server, func(c *WalletConfig) { c.Name = "other" })
		Expect(other.Delete(ctx, IDsLike(strings.Repeat("x", 1000), pastTheTail)...)).To(Succeed())
		Expect(errors.Join(f.a.Client.Close(ctx), f.b.Client.Close(ctx))).To(Succeed())
		goBack()

		Expect(late.Get(ctx, f.ids[0])).To(Equal(50))
	})
})
