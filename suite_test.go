// The acceptance suite: tiercache as its users see it, against real Redis servers.
package tiercache_test

import (
	"os"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
)

func TestAcceptance(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(patience)
	SetDefaultEventuallyPollingInterval(5 * time.Millisecond)
	SetDefaultConsistentlyDuration(200 * time.Millisecond)
	RunSpecs(t, "tiercache")
}

// patience is how long a spec waits for what must happen. It is no speed target.
const patience = 10 * time.Second

// TestMain lets this binary also be the second process that some specs kill or pause.
func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		playRole(role)
		return
	}
	os.Exit(m.Run())
}

// shared holds each topology that this process's specs have asked for.
var shared = map[testenv.Kind]*testenv.Topology{}

func sharedTopology(kind testenv.Kind) *testenv.Topology {
	GinkgoHelper()
	if shared[kind] == nil {
		shared[kind] = must(testenv.Start(kind))
	}
	return shared[kind]
}

var _ = AfterSuite(func() {
	for _, topology := range shared {
		topology.Stop()
	}
})

// onEachTopology declares the body's specs for standalone, Sentinel and Cluster. Each spec gets a
// fresh world, with a prefix of its own on servers that it shares and must not disturb.
func onEachTopology(body func(w *world)) {
	for _, kind := range testenv.Kinds() {
		onTopology(kind, body)
	}
}

// onEachMode is onEachTopology and LocalOnly, for what one instance can show.
func onEachMode(body func(w *world)) {
	onEachTopology(body)
	Context("with LocalOnly", Label("local"), func() {
		w := new(world)
		BeforeEach(func() { *w = *newWorld(nil) })
		body(w)
	})
}

func onTopology(kind testenv.Kind, body func(w *world)) {
	Context("on "+string(kind), Label(string(kind)), func() {
		w := new(world)
		BeforeEach(func() { *w = *newWorld(sharedTopology(kind)) })
		body(w)
	})
}

// ownWorld starts servers for this spec alone, which may kill, flush or reconfigure them.
func ownWorld(kind testenv.Kind, serverArgs ...string) *world {
	GinkgoHelper()
	topology := must(testenv.Start(kind, serverArgs...))
	DeferCleanup(topology.Stop)
	return newWorld(topology)
}

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}
