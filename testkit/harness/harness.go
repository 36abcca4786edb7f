// Package harness runs every suite of the project, and has what they all share.
//
// Nothing under testkit is part of the library, or promised to stay as it is.
package harness

import (
	"context"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"
)

// Patience is how long a spec waits for what must happen. It matters only on failure.
const Patience = 30 * time.Second

// RunSuite runs a package's specs.
func RunSuite(t *testing.T, name string) { run(t, name, "") }

// run also takes a label filter, which the user's narrows further.
func run(t *testing.T, name, labels string) {
	gomega.RegisterFailHandler(ginkgo.Fail)
	gomega.SetDefaultEventuallyTimeout(Patience)
	gomega.SetDefaultEventuallyPollingInterval(5 * time.Millisecond)
	gomega.SetDefaultConsistentlyDuration(200 * time.Millisecond)
	redis.SetLogger(specOutput{})
	defer stopShared()

	suite, reporter := ginkgo.GinkgoConfiguration()
	if labels != "" && suite.LabelFilter != "" {
		suite.LabelFilter = "(" + labels + ") && (" + suite.LabelFilter + ")"
	} else {
		suite.LabelFilter += labels
	}
	suite.Timeout, suite.FailOnPending = 100_000*time.Hour, true // go test has the limit, since this clock may be virtual
	ginkgo.RunSpecs(t, name, suite, reporter)
}

// specOutput shows go-redis's log only with a spec that fails.
type specOutput struct{}

func (specOutput) Printf(_ context.Context, format string, args ...any) {
	ginkgo.GinkgoWriter.Printf("go-redis: "+format+"\n", args...)
}

// Must returns a call's value, and fails the spec on its error.
func Must[T any](value T, err error) T {
	if err != nil {
		ginkgo.Fail("Unexpected error: "+err.Error(), 1)
	}
	return value
}
