package tierprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/metrics/internal/series"
)

// NewFeedCollector returns a collector of the feed's Stats, for each origin that it is run on, now or
// later. Its labels are "kind" and "origin".
//
// To put several feeds in one registry, or of one job on one origin, give each the label "feed" with
// prometheus.WrapRegistererWith. The alerts tell them apart by it.
func NewFeedCollector(f *feed.Feed) prometheus.Collector {
	labels := []string{"kind", "origin"}
	return &feedCollector{
		feed:    f,
		origins: describe(series.Feed, labels...),
		lag:     prometheus.NewDesc("tiercache_feed_lag_seconds", series.FeedLagHelp, labels, nil),
	}
}

type feedCollector struct {
	feed    *feed.Feed
	origins family[feed.Stats]
	lag     *prometheus.Desc
}

func (c *feedCollector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range c.origins {
		out <- m.desc
	}
	out <- c.lag
}

func (c *feedCollector) Collect(out chan<- prometheus.Metric) {
	for _, s := range c.feed.Stats() {
		c.origins.collect(out, s, s.Kind, s.Origin)
		out <- prometheus.MustNewConstMetric(c.lag, prometheus.GaugeValue, s.Lag.Seconds(), s.Kind, s.Origin)
	}
}
