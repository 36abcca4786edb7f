package tierotel

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/metrics/internal/series"
)

// ObserveFeed reports the feed's Stats, for each origin that it is run on, now or later, until the
// registration is unregistered. Several feeds of one provider need attrs that tell them apart; the
// alerts go by the one named "feed".
func ObserveFeed(f *feed.Feed, provider metric.MeterProvider, attrs ...attribute.KeyValue) (metric.Registration, error) {
	b := &builder{meter: provider.Meter(scope)}
	origins := instrument(b, series.Feed)
	lag, err := b.meter.Float64ObservableGauge("tiercache.feed.lag", metric.WithDescription(series.FeedLagHelp), metric.WithUnit("s"))
	b.add(lag, err)
	if b.err != nil {
		return nil, fmt.Errorf("tierotel: %w", b.err)
	}
	common := metric.WithAttributes(attrs...)
	return b.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, s := range f.Stats() {
			kind, origin := with("kind", s.Kind), with("origin", s.Origin)
			origins(o, s, common, kind, origin)
			o.ObserveFloat64(lag, s.Lag.Seconds(), common, kind, origin)
		}
		return nil
	}, b.all...)
}
