package world

import (
	. "github.com/onsi/ginkgo/v2"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// SharedTopology returns servers that a spec must not disturb.
func SharedTopology(kind testenv.Kind) *testenv.Topology {
	GinkgoHelper()
	if InVirtualTime() {
		return OwnWorld(kind).Redis
	}
	return SharedRedis(kind)
}

// OnEachTopology declares the body's specs for standalone, Sentinel and Cluster. Each spec gets a
// fresh World, with a prefix of its own.
func OnEachTopology(body func(w *World)) {
	for _, kind := range testenv.Kinds() {
		if kind != testenv.Sentinel || !InVirtualTime() { // in memory it is the same as standalone
			OnTopology(kind, body)
		}
	}
}

// OnEachMode is OnEachTopology and LocalOnly, for what one instance can show.
func OnEachMode(body func(w *World)) {
	OnEachTopology(body)
	Context("with LocalOnly", Label("local"), func() {
		w := new(World)
		BeforeEach(func() { *w = *NewWorld(nil) })
		body(w)
	})
}

// OnTopology declares the body's specs for one topology.
func OnTopology(kind testenv.Kind, body func(w *World)) {
	Context("on "+string(kind), Label(string(kind)), func() {
		w := new(World)
		BeforeEach(func() { *w = *NewWorld(SharedTopology(kind)) })
		body(w)
	})
}

// OwnWorld starts servers for this spec alone, which may kill, flush or reconfigure them.
func OwnWorld(kind testenv.Kind, serverArgs ...string) *World {
	GinkgoHelper()
	var topology *testenv.Topology
	if InVirtualTime() {
		topology = testenv.StartInMemory(kind)
	} else {
		topology = Must(testenv.Start(kind, serverArgs...))
	}
	DeferCleanup(topology.Stop)
	return NewWorld(topology)
}
