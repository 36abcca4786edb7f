package stream_test

import (
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/stream"
	"github.com/tiercache/tiercache/testkit/feedtest"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = Describe("A consumer with a NoLoader cache", func() {
	use(testenv.Standalone)

	It("keeps it when its group is new, warns once, and deletes the keys that it is told of", func() {
		sessions := feedtest.NewNoLoader[int]("sessions")
		logger, log := feedtest.Log()
		add("m", changed(1))
		f := consume(sessions, topo.Client, func(o *stream.Options) { o.Group, o.Logger = "new", logger })
		Eventually(sessions.Keys).Should(ConsistOf(1))
		Expect(sessions.Clears()).To(BeZero())
		Expect(f.Stats()).To(ConsistOf(HaveField("Clears", BeZero())))
		Expect(strings.Count(string(log.Contents()), "may have missed changes")).To(Equal(1))
	})
})
