package tierotel_test

import (
	"context"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tiercache/tiercache/metrics/tierotel"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/metricstest"
	"github.com/tiercache/tiercache/tier"
)

func TestTierotel(t *testing.T) { RunSuite(t, "tierotel") }

var ctx = context.Background()

func addPoints[N int64 | float64](into map[string]float64, name string, points []metricdata.DataPoint[N]) {
	for _, p := range points {
		into[name+"{"+p.Attributes.Encoded(attribute.DefaultEncoder())+"}"] = float64(p.Value)
	}
}

var _ = Describe("the SDK's reader", func() {
	var (
		reader   *sdk.ManualReader
		provider *sdk.MeterProvider
	)
	BeforeEach(func() {
		reader = sdk.NewManualReader()
		provider = sdk.NewMeterProvider(sdk.WithReader(reader))
	})

	collect := func() map[string]float64 {
		GinkgoHelper()
		var all metricdata.ResourceMetrics
		Expect(reader.Collect(ctx, &all)).To(Succeed())
		points := map[string]float64{}
		for _, scope := range all.ScopeMetrics {
			for _, m := range scope.Metrics {
				switch data := m.Data.(type) {
				case metricdata.Sum[int64]:
					addPoints(points, "sum "+m.Name, data.DataPoints)
				case metricdata.Sum[float64]:
					addPoints(points, "sum "+m.Name, data.DataPoints)
				case metricdata.Gauge[int64]:
					addPoints(points, "gauge "+m.Name, data.DataPoints)
				case metricdata.Gauge[float64]:
					addPoints(points, "gauge "+m.Name, data.DataPoints)
				}
			}
		}
		return points
	}

	It("sees what a later cache did, and no key", func() {
		f := metricstest.Start()
		Expect(tierotel.Observe(f.Client, provider)).Error().NotTo(HaveOccurred())
		f.Play(ctx)

		points := collect()
		for name, want := range map[string]float64{
			"sum tiercache.reads{cache=player,source=l1}":      6,
			"sum tiercache.reads{cache=player,source=l2}":      1,
			"sum tiercache.reads{cache=player,source=loader}":  3,
			"sum tiercache.reads{cache=player,source=filter}":  4,
			"sum tiercache.loads{cache=player}":                3,
			"sum tiercache.load.errors{cache=player}":          2,
			"sum tiercache.load.within{cache=player,le=0.001}": 0,
			"sum tiercache.load.within{cache=player,le=10}":    3,
			"sum tiercache.load.within{cache=player,le=+Inf}":  3,
			"sum tiercache.invalidations.heard{cache=player}":  7,
			"gauge tiercache.l1.entries{cache=player}":         2,
			"gauge tiercache.redis.up{}":                       1,
			"gauge tiercache.log.term{master=}":                1,
			"gauge tiercache.log.behind{master=}":              0,
			"sum tiercache.invalidations.replayed{}":           0,
		} {
			Expect(points).To(HaveKeyWithValue(name, want))
		}
		Expect(points).To(HaveKeyWithValue("sum tiercache.load.time{cache=player}", f.Client.Stats().Caches["player"].LoadTime.Seconds()))
		Expect(points).NotTo(HaveKey(ContainSubstring(metricstest.Secret)))
	})

	It("sees a bypass, and the loads that it causes", func() {
		f := metricstest.Start()
		Expect(tierotel.Observe(f.Client, provider)).Error().NotTo(HaveOccurred())
		f.Play(ctx)
		f.Bypass(ctx)
		Expect(collect()).To(And(
			HaveKeyWithValue("gauge tiercache.bypassed{cache=player}", 1.0),
			HaveKeyWithValue("sum tiercache.load.causes{cache=player,cause=absent}", 3.0),
			HaveKeyWithValue("sum tiercache.load.causes{cache=player,cause=bypass}", 1.0),
			HaveKeyWithValue("sum tiercache.mismatches{cache=player}", 0.0),
		))
	})

	It("sees which master is down", Label("cluster"), func() {
		client, addr := metricstest.LoseMaster()
		Expect(tierotel.Observe(client, provider)).Error().NotTo(HaveOccurred())
		Expect(collect()).To(HaveKeyWithValue("gauge tiercache.redis.master_down{master="+addr+"}", 1.0))
	})

	It("tells clients apart by their attributes, until they are unregistered", func() {
		down, up := metricstest.Start(), metricstest.Start()
		registration, err := tierotel.Observe(down.Client, provider, attribute.String("realm", "eu"))
		Expect(err).NotTo(HaveOccurred())
		Expect(tierotel.Observe(up.Client, provider, attribute.String("realm", "us"))).Error().NotTo(HaveOccurred())
		down.Play(ctx)
		down.LoseRedis(ctx)

		Expect(collect()).To(And(
			HaveKeyWithValue("gauge tiercache.redis.up{realm=eu}", 0.0),
			HaveKeyWithValue("gauge tiercache.invalidations.deferred{realm=eu}", 1.0),
			HaveKeyWithValue("sum tiercache.reads{cache=player,realm=eu,source=l1}", 6.0),
			HaveKeyWithValue("gauge tiercache.redis.up{realm=us}", 1.0),
		))
		Expect(registration.Unregister()).To(Succeed())
		Expect(collect()).To(And(HaveKey(ContainSubstring("realm=us")), Not(HaveKey(ContainSubstring("realm=eu")))))
	})

	It("sees what a later feed did, and that it has ended", func() {
		f := metricstest.NewFeed()
		registration, err := tierotel.ObserveFeed(f, provider, attribute.String("realm", "eu"))
		Expect(err).NotTo(HaveOccurred())
		stop := metricstest.PlayFeed(f)

		const labels = "{kind=stream,origin=changes,realm=eu}"
		Expect(collect()).To(And(
			HaveKeyWithValue("gauge tiercache.feed.following"+labels, 1.0),
			HaveKeyWithValue("sum tiercache.feed.rows"+labels, 3.0),
			HaveKeyWithValue("sum tiercache.feed.unreadable"+labels, 2.0),
			HaveKeyWithValue("sum tiercache.feed.clears"+labels, 2.0),
			HaveKeyWithValue("gauge tiercache.feed.lag"+labels, f.Stats()[0].Lag.Seconds()),
		))
		stop()
		Expect(collect()).To(HaveKeyWithValue("gauge tiercache.feed.following"+labels, 0.0))
		Expect(registration.Unregister()).To(Succeed())
		Expect(collect()).To(BeEmpty())
	})

	It("does not see a LocalOnly client as an outage", func() {
		Expect(tierotel.Observe(metricstest.Open(tier.Options{LocalOnly: true}), provider)).Error().NotTo(HaveOccurred())
		Expect(collect()).To(BeEmpty())
	})
})
