package reading_test

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	"github.com/tiercache/tiercache/codec"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

// nullableText has a text form that cannot tell NULL from "".
type nullableText struct {
	Text  string
	Valid bool
}

func (n nullableText) MarshalText() ([]byte, error) { return []byte(n.Text), nil }

func (n *nullableText) UnmarshalText(text []byte) error {
	*n = nullableText{string(text), len(text) > 0}
	return nil
}

// dueDate embeds a time, and has marshalers of its own for both codecs.
type dueDate struct {
	time.Time

	AllDay bool
}

func (d dueDate) MarshalJSON() ([]byte, error) { return json.Marshal([]any{d.Time, d.AllDay}) }
func (d *dueDate) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[]any{&d.Time, &d.AllDay})
}
func (d dueDate) MarshalBinary() ([]byte, error)     { return d.MarshalJSON() }
func (d *dueDate) UnmarshalBinary(data []byte) error { return d.UnmarshalJSON(data) }

func withoutLoader[V any](s *Server, c codec.Codec) (*tier.Cache[string, V], error) {
	return tier.New(s.Client, tier.Config[string, V]{Name: "thing", NoLoader: true, L2TTL: time.Hour, Codec: c})
}

var _ = Describe("What comes out of a cache", func() {
	type (
		profile struct{ Motto nullableText }
		account struct {
			Name     string
			Password string `json:"-"`
		}
		taggedAccount struct {
			Name     string
			Password string `json:"-" msgpack:"-"`
		}
	)
	newYear := time.Date(2026, 1, 1, 0, 0, 0, 0, time.FixedZone("", 8*3600+15*60))
	lossy, namesTheField := profile{nullableText{"", true}}, MatchError(ContainSubstring("field Motto.Valid"))

	OnEachMode(func(w *World) {
		It("is an error that names the field, if a marshaler would change the loader's value", func() {
			for _, s := range []*Server{w.Open(), w.Open()} {
				profiles := CacheOf(s, func(string) profile { return lossy })
				Expect(profiles.Get(ctx, "ann")).Error().To(namesTheField)
				Expect(profiles.Get(ctx, "ann")).Error().To(namesTheField)
			}
		})

		It("is the old value, after Set refused one that a marshaler would change", func() {
			profiles, old := Must(withoutLoader[profile](w.Open(), nil)), profile{nullableText{"gg", true}}
			Expect(profiles.Set(ctx, "ann", old)).To(Succeed())
			Expect(profiles.Set(ctx, "ann", lossy)).To(namesTheField)
			Expect(profiles.Get(ctx, "ann")).To(Equal(old))
		})

		It("has no field hidden from JSON unless somebody decided so", func() {
			Expect(tier.New(w.Open().Client, tier.Config[string, account]{
				Name: "account", Load: func(context.Context, string) (account, error) { return account{}, nil },
			})).Error().To(MatchError(MatchRegexp(`field Password .*msgpack:"-".*MsgpackStoring`)))
		})

		It("counts against L1Bytes at its size before compression", func() {
			const size, budget = 64 << 10, 1 << 20
			maps := CacheOf(w.Open(), func(string) string { return strings.Repeat("x", size) }, func(cfg *tier.Config[string, string]) {
				cfg.Codec, cfg.L1Bytes = codec.Compress(nil), budget
			})
			for _, id := range PlayerIDs(4 * budget / size) {
				Must(maps.Get(ctx, id))
			}
			Eventually(maps.Stats).Should(HaveField("L1Entries", And(BeNumerically(">", 0), BeNumerically("<=", budget/size))))
		})
	})

	OnEachTopology(func(w *World) {
		DescribeTableSubtree("is what went in, from the loader, L1 and Redis", func(c codec.Codec) {
			It("for a time at midnight in another zone", func() {
				Expect(byEveryPath(w, c, newYear).Format(time.RFC3339)).To(Equal("2026-01-01T00:00:00+08:15"))
			})

			It("for a struct that embeds a time and has marshalers of its own", func() {
				Expect(byEveryPath(w, c, dueDate{newYear, true})).To(Equal(dueDate{newYear, true}))
			})
		}, Entry("under msgpack", nil), Entry("under JSON", codec.JSON()))

		It("weighs as much when it comes from Redis compressed", func() {
			const size = 64 << 10
			for _, source := range []tier.Source{tier.SourceLoader, tier.SourceL2} {
				maps := CacheOf(w.Open(), func(string) string { return strings.Repeat("x", size) }, func(cfg *tier.Config[string, string]) {
					cfg.Codec, cfg.L1Bytes = codec.Compress(nil), 1<<20
				})
				Expect(maps.Lookup(ctx, "zone")).To(HaveField("Source", source))
				Eventually(maps.Stats).Should(HaveField("L1Bytes", BeNumerically(">=", size)))
			}
		})

		It("survives the tagging of a secret, which then stays out of Redis", func() {
			before := Must(withoutLoader[account](w.Open(), codec.MsgpackStoring("Password")))
			Expect(before.Set(ctx, "ann", account{"Ann", "sesame"})).To(Succeed())
			Expect(w.Redis.Client.Get(ctx, w.Prefix+":thing:ann").Result()).To(ContainSubstring("sesame"))

			after := Must(withoutLoader[taggedAccount](w.Open(), nil))
			Expect(after.Get(ctx, "ann")).To(Equal(taggedAccount{Name: "Ann"}))
			Expect(after.Set(ctx, "ann", taggedAccount{"Ann", "sesame"})).To(Succeed())
			Expect(w.Redis.Client.Get(ctx, w.Prefix+":thing:ann").Result()).NotTo(ContainSubstring("sesame"))
		})
	})
})
