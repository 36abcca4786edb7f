package fetch

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/scope"
)

var _ = Describe("A policy", func() {
	var (
		plain    = &fleet.Spec{}
		noLoader = &fleet.Spec{NoLoader: true}
		strong   = &fleet.Spec{Strong: true}
	)

	It("never loads for a NoLoader cache, unless the caller brings a loader", func() {
		for _, p := range []policy{reading, refreshing} {
			Expect(p.adapt(noLoader, caller{})).To(Equal(looking))
			Expect(p.adapt(noLoader, caller{own: new(ownLoader)}).ifAbsent).To(Equal(p.ifAbsent))
		}
	})

	It("has a strong read load for itself without Redis, and a strong refresh give up", func() {
		read, refresh := reading.adapt(strong, caller{}), refreshing.adapt(strong, caller{})
		Expect([]trust{read.trust, refresh.trust}).To(HaveEach(trustRedis))
		Expect(read.ifNoRedis).To(Equal(loadLocally))
		Expect(refresh.ifNoRedis).To(Equal(reportUnavailable))
	})

	DescribeTable("keeps a read inside a loader or a write out of others' flights", func(c caller, trusts trust, busy ifBusy) {
		p := reading.adapt(plain, c)
		Expect(p.flight).To(Equal(copies.Private))
		Expect(p.trust).To(Equal(trusts))
		Expect(p.ifBusy).To(Equal(busy))
	},
		Entry("if its value goes to Redis", caller{rules: scope.Rules{AskRedis: true}}, trustRedisOnceSynced, queueUp),
		Entry("if a writer waits for it", caller{rules: scope.Rules{NoWait: true}}, trustCopies, loadAlone),
		Entry("if that flight may be waiting for its permit", caller{holdsPermit: true}, trustCopies, queueUp),
	)
})
