package series_test

import (
	"reflect"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/metrics/internal/series"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

func TestSeries(t *testing.T) { RunSuite(t, "series") }

// moved sets each field of S in turn, and returns the metrics that show it.
func moved[S any](metrics []series.Metric[S]) map[string]string {
	names := map[string]string{}
	for field := range reflect.TypeFor[S]().Fields() {
		var stats S
		switch v := reflect.ValueOf(&stats).Elem().FieldByIndex(field.Index); {
		case v.CanInt():
			v.SetInt(1)
		case v.CanUint():
			v.SetUint(1)
		case v.Kind() == reflect.Bool:
			v.SetBool(true)
		case v.Type() == reflect.TypeFor[map[string]uint64]():
			v.Set(reflect.ValueOf(map[string]uint64{"x": 1}))
		case v.Type() == reflect.TypeFor[[]string]():
			v.Set(reflect.ValueOf([]string{"x"}))
		case v.Type() == reflect.TypeFor[[]tier.LogStats]():
			v.Set(reflect.ValueOf([]tier.LogStats{{Master: "x", Term: 1}, {Master: "y", Behind: 1}}))
		}
		names[field.Name] = ""
		for _, m := range metrics {
			if m.ByLabel != nil {
				for label, n := range m.ByLabel(stats) {
					if n == 1 {
						names[field.Name] += m.Name + "/" + label
					}
				}
			} else if m.Value(stats) == 1 {
				names[field.Name] += m.Name
			}
		}
	}
	return names
}

var _ = Describe("the list of metrics", func() {
	It("shows each field of Stats under its own name", func() {
		Expect(moved(series.Cache)).To(Equal(map[string]string{
			"L1Hits": "tiercache.reads/l1", "L2Hits": "tiercache.reads/l2", "Misses": "tiercache.reads/loader",
			"FilterRejections": "tiercache.reads/filter", "StaleAnswers": "tiercache.stale_answers", "Fallbacks": "tiercache.fallbacks",
			"LoadErrors": "tiercache.load.errors", "ShedLoads": "tiercache.load.shed",
			"InvalidationsSent": "tiercache.invalidations.sent", "InvalidationsHeard": "tiercache.invalidations.heard",
			"L1Entries": "tiercache.l1.entries", "L1Bytes": "tiercache.l1.bytes", "L1Evictions": "tiercache.l1.evictions",
			"FilterReady": "tiercache.filter.ready", "FilterKeys": "tiercache.filter.keys", "FilterOverCapacity": "tiercache.filter.over_capacity",
			"Verified": "tiercache.verified", "Mismatches": "tiercache.mismatches", "Bypassed": "tiercache.bypassed", "LoadsBy": "tiercache.load.causes/x",
			"Loads": "", "LoadTime": "", "LoadLatency": "", // left to the exporters
		}))
	})

	It("shows each field of ClientStats under its own name", func() {
		Expect(moved(series.Client)).To(Equal(map[string]string{
			"RedisUp": "tiercache.redis.up", "BusUp": "tiercache.bus.up", "Deferred": "tiercache.invalidations.deferred",
			"MastersDown": "tiercache.redis.master_down/x", "LocalOnly": "", "Caches": "",
			"Replayed": "tiercache.invalidations.replayed", "Logs": "tiercache.log.term/xtiercache.log.behind/y",
			"RedisFull": "tiercache.redis.full", "Starved": "tiercache.process.starved", "QueueRefused": "tiercache.queue.refused",
		}))
	})
})
