package feedtest

import (
	"context"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/redis/go-redis/v9"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// Long is set by LONG=1, which adds the slow specs and repeats.
var Long = os.Getenv("LONG") == "1"

// Deploys is how many a spec makes in a row. Four have each kind after the other.
func Deploys() int {
	if Long {
		return 20
	}
	return 4
}

// Logger writes to the spec's output.
func Logger() *slog.Logger { return slog.New(slog.NewTextHandler(ginkgo.GinkgoWriter, nil)) }

// Log returns a logger, and what it has written.
func Log() (*slog.Logger, *gbytes.Buffer) {
	log := gbytes.NewBuffer()
	return slog.New(slog.NewTextHandler(io.MultiWriter(log, ginkgo.GinkgoWriter), nil)), log
}

// Background runs a feed until stop is called or the spec ends, and expects it to return nil.
func Background(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		gomega.Eventually(done).Should(gomega.Receive(gomega.Succeed()))
	})
	ginkgo.DeferCleanup(stop)
	return stop
}

// Link returns a link to topo that lasts until the spec ends.
func Link(topo *testenv.Topology) *testenv.Link {
	link := Must(topo.NewLink())
	ginkgo.DeferCleanup(link.Close)
	return link
}

// NoRetries makes a client fail at once while its link is cut.
func NoRetries(o *redis.UniversalOptions) {
	o.MaxRetries, o.DialerRetries, o.DialerRetryTimeout = -1, 1, time.Millisecond
}
