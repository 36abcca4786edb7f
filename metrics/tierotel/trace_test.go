package tierotel_test

import (
	"context"
	"errors"
	"runtime"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/tiercache/tiercache/metrics/tierotel"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/metricstest"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("a traced cache", func() {
	var (
		spans    *tracetest.SpanRecorder
		provider *sdk.TracerProvider
		cfg      tier.Config[string, int]
	)
	BeforeEach(func() {
		spans = tracetest.NewSpanRecorder()
		provider = sdk.NewTracerProvider(sdk.WithSpanProcessor(spans))
		cfg = tier.Config[string, int]{
			Name: "player", L1TTL: time.Hour, L2TTL: time.Hour,
			Load: func(context.Context, string) (int, error) { return 1, nil },
		}
	})

	open := func() *tier.Cache[string, int] {
		GinkgoHelper()
		client := metricstest.Open(tier.Options{LocalOnly: true, LoadContext: tierotel.LoadContext})
		cache, err := tier.New(client, tierotel.Trace(cfg, provider))
		Expect(err).NotTo(HaveOccurred())
		return cache
	}
	// A request's span is never ended, so that the ended ones are the loads.
	request := func() (context.Context, trace.SpanContext) {
		ctx, span := provider.Tracer("game").Start(ctx, "login")
		return ctx, span.SpanContext()
	}
	onlyLoad := func() sdk.ReadOnlySpan {
		GinkgoHelper()
		Expect(spans.Ended()).To(HaveLen(1))
		return spans.Ended()[0]
	}

	It("makes a span for a load and none for a hit, linked to the request and without the key", func() {
		cache := open()
		ctx, login := request()
		Expect(cache.Get(ctx, "ann")).To(Equal(1))
		Expect(cache.Get(ctx, "ann")).To(Equal(1))

		load := onlyLoad()
		Expect(load.Name()).To(Equal("load player"))
		Expect(load.Parent()).To(Equal(login))
		Expect(load.Links()).To(ConsistOf(HaveField("SpanContext", login)))
		Expect(load.Attributes()).To(ConsistOf(attribute.String("tiercache.cache", "player"), attribute.Int("tiercache.key_count", 1)))
		Expect(load.Status().Code).To(Equal(codes.Unset))
	})

	It("gives the loader that span, and none of the caller's other values", func() {
		type transaction struct{}
		seen := make(chan context.Context, 1)
		cfg.Load = func(ctx context.Context, _ string) (int, error) {
			seen <- ctx
			return 1, nil
		}
		ctx, _ := request()
		Expect(open().Get(context.WithValue(ctx, transaction{}, "open"), "ann")).To(Equal(1))

		loaders := <-seen
		Expect(trace.SpanContextFromContext(loaders)).To(Equal(onlyLoad().SpanContext()))
		Expect(loaders.Value(transaction{})).To(BeNil())
	})

	It("links a refresh to the request that found the value stale", func() {
		cfg.L1TTL = 10 * time.Millisecond
		cache := open()
		Expect(cache.Get(ctx, "ann")).To(Equal(1))
		Expect(onlyLoad().Links()).To(BeEmpty())

		ctx, login := request()
		Eventually(func() (tier.Result[int], error) { return cache.Lookup(ctx, "ann") }, Patience).Should(HaveField("Stale", true))
		Eventually(spans.Ended, Patience).Should(ContainElement(HaveField("Links()", ConsistOf(HaveField("SpanContext", login)))))
	})

	It("makes one span for a batch", func() {
		cfg.Load = nil
		cfg.LoadMany = func(context.Context, []string) (map[string]int, error) { return map[string]int{"ann": 1}, nil }
		ctx, login := request()
		Expect(open().GetMany(ctx, []string{"ann", "bob", "cy"})).To(Equal(map[string]int{"ann": 1}))

		Expect(onlyLoad().Attributes()).To(ContainElement(attribute.Int("tiercache.key_count", 3)))
		Expect(onlyLoad().Parent()).To(Equal(login))
	})

	DescribeTable("ends the span however the load ends",
		func(load func() error, message string, status codes.Code) {
			cfg.Load = func(context.Context, string) (int, error) { return 0, load() }
			Expect(open().Get(ctx, "ann")).Error().To(MatchError(ContainSubstring(message)))
			Expect(onlyLoad().Status().Code).To(Equal(status))
		},
		Entry("no such row", func() error { return tier.ErrNotFound }, "not found", codes.Unset),
		Entry("an error", func() error { return errors.New("database down") }, "database down", codes.Error),
		Entry("a panic", func() error { panic("boom") }, "boom", codes.Error),
		Entry("Goexit", func() error { runtime.Goexit(); return nil }, "the loader", codes.Error),
	)
})
