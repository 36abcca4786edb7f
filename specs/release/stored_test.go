package release_test

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/codec"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

var large = strings.Repeat("x", 128<<10)

// restore fills Redis with what a release left in it: a command a line, with tabs between its words.
// Never edit such a file to make a spec pass.
func restore(w *World, file string) {
	GinkgoHelper()
	for line := range strings.Lines(string(Must(os.ReadFile(file)))) {
		words := strings.Split(strings.TrimSpace(line), "\t")
		command := []any{words[0], words[1]}
		for _, quoted := range words[2:] {
			command = append(command, strings.ReplaceAll(Must(strconv.Unquote(quoted)), "{128 KiB of x}", large))
		}
		Expect(w.Redis.Client.Do(ctx, command...).Err()).To(Succeed())
	}
}

type (
	session struct {
		Player int64
		Roles  []string
		Since  time.Time
	}
	slot struct{ Player, Bag int64 }
)

func unloadable[V any](s *Server, name string, c codec.Codec) *tier.Cache[string, V] {
	GinkgoHelper()
	return Must(tier.New(s.Client, tier.Config[string, V]{Name: name, NoLoader: true, L1TTL: time.Second, L2TTL: tier.Forever, Codec: c}))
}

var errLoaded = errors.New("the loader was asked")

func neverLoading(s *Server, name string, version int) *tier.Cache[slot, string] {
	GinkgoHelper()
	return Must(tier.New(s.Client, tier.Config[slot, string]{
		Name: name, Version: version, L1TTL: time.Second, RefreshAfter: tier.Forever, L2TTL: tier.Forever,
		Load: func(context.Context, slot) (string, error) { return "", errLoaded },
	}))
}

var _ = Describe("What ed130a6 stored", AlsoReal, Label("standalone"), func() {
	var w *World
	BeforeEach(func() {
		w = OwnWorld(testenv.Standalone)
		w.Prefix = "game"
		restore(w, "testdata/ed130a6.redis")
	})

	DescribeTable("opens whole, unless it was revoked", func(name string, c codec.Codec) {
		sessions := unloadable[session](w.Open(), name, c)
		Expect(sessions.Get(ctx, "ann")).To(And(HaveField("Player", int64(7)), HaveField("Roles", []string{"mage"}),
			HaveField("Since", BeTemporally("==", time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)))))
		Expect(sessions.Get(ctx, "revoked")).Error().To(MatchError(tier.ErrNotFound))
	},
		Entry("a session in msgpack", "session", nil),
		Entry("a session in compressed JSON", "json", codec.Compress(codec.JSON())),
	)

	It("opens in a build that has added a field", func() {
		type withRegion struct {
			Player int64
			Region string
			Roles  []string
			Since  time.Time
		}
		Expect(unloadable[withRegion](w.Open(), "session", nil).Get(ctx, "ann")).To(And(HaveField("Player", int64(7)), HaveField("Roles", []string{"mage"})))
	})

	It("opens once a secret field has been given its msgpack tag", func() {
		type account struct {
			Name     string
			Password string `json:"-" msgpack:"-"`
		}
		Expect(unloadable[account](w.Open(), "account", nil).Get(ctx, "ann")).To(Equal(account{Name: "Ann"}))
	})

	It("gives each of two shapes its own value", func() {
		Expect(neverLoading(w.Open(), "bag", 1).Get(ctx, slot{1, 2})).To(Equal("first"))
		Expect(neverLoading(w.Open(), "bag", 2).Get(ctx, slot{1, 2})).To(Equal("second"))
	})

	It("gives a large value", func() {
		Expect(neverLoading(w.Open(), "map", 0).Get(ctx, slot{1, 2})).To(Equal(large))
	})

	It("keeps a cache bypassed", VirtualOnly, func() { // virtual time begins before the bypass ends
		Expect(neverLoading(w.Open(), "off", 0).Stats().Bypassed).To(BeTrue())
	})
})
