package tierprom_test

import (
	"maps"
	"os"
	"regexp"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/tiercache/tiercache/metrics/tierprom"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/metricstest"
)

var _ = It("A scrape shows what a later feed did, under the manual's names, and that it has ended", func() {
	f, registry := metricstest.NewFeed(), prometheus.NewPedanticRegistry()
	registry.MustRegister(tierprom.NewFeedCollector(f))
	scrape := func() map[string]float64 {
		GinkgoHelper()
		families, err := registry.Gather()
		Expect(err).NotTo(HaveOccurred())
		values := map[string]float64{}
		for _, family := range families {
			Expect(family.Metric).To(HaveLen(1))
			m := family.Metric[0]
			Expect(m.Label).To(ConsistOf(
				And(HaveField("GetName()", "kind"), HaveField("GetValue()", "stream")),
				And(HaveField("GetName()", "origin"), HaveField("GetValue()", "changes"))))
			values[family.GetName()] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
		}
		return values
	}
	Expect(scrape()).To(BeEmpty())

	stop := metricstest.PlayFeed(f)
	Expect(scrape()).To(And(
		HaveKeyWithValue("tiercache_feed_following", 1.0),
		HaveKeyWithValue("tiercache_feed_rows_total", 3.0),
		HaveKeyWithValue("tiercache_feed_unreadable_total", 2.0),
		HaveKeyWithValue("tiercache_feed_clears_total", 2.0),
		HaveKeyWithValue("tiercache_feed_lag_seconds", And(BeNumerically(">=", metricstest.FeedLag.Seconds()), BeNumerically("<", 2*metricstest.FeedLag.Seconds()))),
	))
	Expect(promlint.NewWithMetricFamilies(Must(registry.Gather())).Lint()).To(BeEmpty())

	manual, err := os.ReadFile("../../docs/feeds.md")
	Expect(err).NotTo(HaveOccurred())
	documented := regexp.MustCompile(`tiercache_feed_\w+`).FindAllString(string(manual), -1)
	Expect(slices.Compact(slices.Sorted(slices.Values(documented)))).To(Equal(slices.Sorted(maps.Keys(scrape()))))

	stop()
	Expect(scrape()).To(HaveKeyWithValue("tiercache_feed_following", 0.0))
})
