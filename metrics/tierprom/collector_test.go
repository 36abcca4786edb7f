package tierprom_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/tiercache/tiercache/metrics/tierprom"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/metricstest"
	"github.com/tiercache/tiercache/tier"
)

func TestTierprom(t *testing.T) { RunSuite(t, "tierprom") }

// masterDown is the one metric that a scrape of a healthy client lacks.
const masterDown = "tiercache_redis_master_down"

var _ = Describe("a scrape", func() {
	var (
		ctx      = context.Background()
		registry *prometheus.Registry
	)
	BeforeEach(func() { registry = prometheus.NewPedanticRegistry() })

	scrape := func() []string {
		GinkgoHelper()
		server := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
		defer server.Close()
		response, err := server.Client().Get(server.URL)
		Expect(err).NotTo(HaveOccurred())
		defer func() { _ = response.Body.Close() }()
		Expect(response.StatusCode).To(Equal(http.StatusOK))
		body, err := io.ReadAll(response.Body)
		Expect(err).NotTo(HaveOccurred())
		return strings.Split(string(body), "\n")
	}

	Context("of a client whose cache was made after the collector", func() {
		var f *metricstest.Fixture
		BeforeEach(func() {
			f = metricstest.Start()
			registry.MustRegister(tierprom.NewCollector(f.Client))
			f.Play(ctx)
		})

		It("shows what the cache did, and no key", func() {
			lines := scrape()
			Expect(lines).To(ContainElements(
				`# TYPE tiercache_reads_total counter`,
				`tiercache_reads_total{cache="player",source="l1"} 6`,
				`tiercache_reads_total{cache="player",source="l2"} 1`,
				`tiercache_reads_total{cache="player",source="loader"} 3`,
				`tiercache_reads_total{cache="player",source="filter"} 4`,
				`tiercache_load_errors_total{cache="player"} 2`,
				`tiercache_fallbacks_total{cache="player"} 2`,
				`tiercache_invalidations_sent_total{cache="player"} 5`,
				`tiercache_invalidations_heard_total{cache="player"} 7`,
				`tiercache_invalidations_replayed_total 0`,
				`tiercache_log_term{master=""} 1`,
				`tiercache_log_behind{master=""} 0`,
				`# TYPE tiercache_l1_entries gauge`,
				`tiercache_l1_entries{cache="player"} 2`,
				`tiercache_filter_ready{cache="player"} 1`,
				`tiercache_load_duration_seconds_bucket{cache="player",le="0.001"} 0`,
				`tiercache_load_duration_seconds_bucket{cache="player",le="10"} 3`,
				`tiercache_load_duration_seconds_count{cache="player"} 3`,
			))
			Expect(lines).NotTo(ContainElement(ContainSubstring(metricstest.Secret)))
			Expect(promlint.New(strings.NewReader(strings.Join(lines, "\n"))).Lint()).To(BeEmpty())
		})

		It("shows an outage", func() {
			Expect(scrape()).To(ContainElements("tiercache_redis_up 1", "tiercache_bus_up 1", "tiercache_invalidations_deferred 0"))
			f.LoseRedis(ctx)
			Expect(scrape()).To(ContainElements("tiercache_redis_up 0", "tiercache_bus_up 0", "tiercache_invalidations_deferred 1"))
		})

		It("shows a bypass, and the loads that it causes", func() {
			Expect(scrape()).To(ContainElement(`tiercache_bypassed{cache="player"} 0`))
			f.Bypass(ctx)
			Expect(scrape()).To(ContainElements(
				`tiercache_bypassed{cache="player"} 1`,
				`tiercache_load_causes_total{cache="player",cause="absent"} 3`,
				`tiercache_load_causes_total{cache="player",cause="bypass"} 1`,
			))
		})

		It("has the same metrics as the manual", func() {
			manual, err := os.ReadFile("../../docs/monitoring.md")
			Expect(err).NotTo(HaveOccurred())
			documented := map[string]bool{}
			for _, name := range regexp.MustCompile(`tiercache_\w+`).FindAllString(string(manual), -1) {
				documented[strings.TrimSuffix(name, "_bucket")] = true
			}
			families, err := registry.Gather()
			Expect(err).NotTo(HaveOccurred())
			exported := map[string]bool{masterDown: true}
			for _, family := range families {
				exported[family.GetName()] = true
			}
			Expect(documented).To(Equal(exported))
		})

		It("drops the caches once they are closed", func() {
			Expect(f.Client.Close(ctx)).To(Succeed())
			Expect(scrape()).NotTo(ContainElement(ContainSubstring("player")))
		})
	})

	It("shows which master is down and no other, and terms by master", Label("cluster"), func() {
		client, addr := metricstest.LoseMaster()
		registry.MustRegister(tierprom.NewCollector(client))
		var down []string
		Expect(scrape()).To(ContainElement(HavePrefix(masterDown), &down))
		Expect(down).To(ConsistOf(masterDown + `{master="` + addr + `"} 1`))
		Expect(scrape()).To(ContainElement(MatchRegexp(`^tiercache_log_term\{master=".+:\d+"\} 1$`)))
	})

	It("does not show a LocalOnly client as an outage", func() {
		registry.MustRegister(tierprom.NewCollector(metricstest.Open(tier.Options{LocalOnly: true})))
		Expect(scrape()).NotTo(ContainElement(ContainSubstring("_up")))
	})
})
