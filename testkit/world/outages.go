package world

import (
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// OutageTimeout is a RedisTimeout that notices an outage soon, yet outlasts a busy machine's pauses.
const OutageTimeout = 700 * time.Millisecond

func WithOutageTimeout(o *tier.Options) { o.RedisTimeout = OutageTimeout }

// StartForOutage is start for an instance that will lose Redis.
func (w *World) StartForOutage(settings ...func(*WalletConfig)) *Instance {
	GinkgoHelper()
	s := w.Open(WithOutageTimeout)
	return &Instance{w.Wallets(s, settings...), s}
}

func (s *Server) AwaitBreakerOpen() {
	GinkgoHelper()
	Eventually(s.Client.Stats).Should(HaveField("RedisUp", false))
}

// AwaitServerDown waits until the instance has given up on Redis, or on one master of a Cluster.
func (s *Server) AwaitServerDown() {
	GinkgoHelper()
	Eventually(s.Client.Stats).Should(Or(HaveField("RedisUp", false), HaveField("MastersDown", Not(BeEmpty()))))
}

func (s *Server) LoseRedis() {
	GinkgoHelper()
	s.Link.Cut(testenv.All)
	s.AwaitBreakerOpen()
}

func (s *Server) RegainRedis() {
	GinkgoHelper()
	s.Link.Heal()
	s.AwaitHealthy()
}

func (s *Server) TimesLogged(text string) int { return strings.Count(string(s.Log.Contents()), text) }

// BeginMigration opens the move of a key's slot to another master of a Cluster, and leaves it open.
func (w *World) BeginMigration(key string) {
	GinkgoHelper()
	if w.Redis.Memory != nil {
		w.Redis.Memory.BeginMigration(key)
	} else {
		Must(w.Redis.BeginMigration(key))
	}
}

// BeGoldFrom matches a Lookup's result.
func BeGoldFrom(source tier.Source, gold int) types.GomegaMatcher {
	return And(HaveField("Value", gold), HaveField("Source", source))
}

// PlayerIDs returns "0", "1" and so on.
func PlayerIDs(n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = strconv.Itoa(i)
	}
	return ids
}
