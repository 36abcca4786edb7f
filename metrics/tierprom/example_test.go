package tierprom_test

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tiercache/tiercache/metrics/tierprom"
	"github.com/tiercache/tiercache/tier"
)

func ExampleNewCollector() {
	var client *tier.Client // from tier.Open

	prometheus.MustRegister(tierprom.NewCollector(client))
	http.Handle("/metrics", promhttp.Handler())
}
