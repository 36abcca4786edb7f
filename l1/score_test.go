package l1

import (
	"math"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
)

var _ = ginkgo.DescribeTableSubtree("A score", func(start score) {
	var time ticker
	ginkgo.BeforeEach(func() { time.set(start, start) })
	usedNow := func(times int) score {
		s := time.load().now()
		for range times - 1 {
			s = time.load().withUse(s)
		}
		return s
	}

	ginkgo.It("says only when the key was last used, until the store has been full", func() {
		first := usedNow(5)
		time.advance(1)
		gomega.Expect(first).To(gomega.Equal(start))
		gomega.Expect(time.load().withUse(first)).To(gomega.Equal(start + 1))
	})

	ginkgo.It("makes two uses worth one that is a half-life later", func() {
		time.countRepeats()
		twice := usedNow(2)
		time.advance(halfLife - 1)
		gomega.Expect(time.load().beats(twice, usedNow(1))).To(gomega.BeTrue())
		time.advance(2)
		gomega.Expect(time.load().beats(usedNow(1), twice)).To(gomega.BeTrue())
	})

	ginkgo.It("counts no more than eight uses, so that a hit of a favourite has nothing to record", func() {
		time.countRepeats()
		favourite := (inMain | served).withScore(usedNow(1000))
		gomega.Expect(favourite.score()).To(gomega.Equal(start + 3*halfLife))
		gomega.Expect(favourite.upToDate(time.load())).To(gomega.BeTrue())
		time.advance(1)
		gomega.Expect(favourite.upToDate(time.load())).To(gomega.BeFalse())
	})
},
	ginkgo.Entry("in a new store", score(0)),
	ginkgo.Entry("as time wraps round", score(math.MaxUint16)),
)
