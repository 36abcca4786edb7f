package harness

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/tiercache/tiercache/testkit/testenv"
)

// shared holds each real topology that this process's specs have asked for.
var shared = map[testenv.Kind]*testenv.Topology{}

// SharedRedis returns real servers that last until the suite ends. A spec must leave them as they are, or
// else all of its suite use EmptyRedis.
func SharedRedis(kind testenv.Kind) *testenv.Topology {
	ginkgo.GinkgoHelper()
	if shared[kind] == nil {
		shared[kind] = Must(testenv.Start(kind))
	}
	return shared[kind]
}

// EmptyRedis is SharedRedis, healed and emptied.
func EmptyRedis(kind testenv.Kind) *testenv.Topology {
	ginkgo.GinkgoHelper()
	topology := SharedRedis(kind)
	gomega.Expect(topology.Reset()).To(gomega.Succeed())
	return topology
}

func stopShared() {
	for _, topology := range shared {
		topology.Stop()
	}
	clear(shared)
}
