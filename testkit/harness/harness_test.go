package harness_test

import (
	"testing"
	"testing/synctest"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
)

var suite *testing.T

func TestHarness(t *testing.T) {
	suite = t
	RunSuite(t, "Harness")
}

func waitForever(released chan struct{}) { <-released }

var _ = Describe("The end of a suite in virtual time", func() {
	It("shows a goroutine that is left over, and no other", func() {
		var before, during []string
		synctest.Test(suite, func(*testing.T) {
			before = Leftovers()
			released := make(chan struct{})
			defer close(released)
			go waitForever(released)
			during = Leftovers()
		})
		Expect(before).To(BeEmpty())
		Expect(during).To(ConsistOf(ContainSubstring("waitForever")))
	})
})
