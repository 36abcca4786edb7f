// Package tierotel reports a tier.Client to OpenTelemetry: its Stats as metrics, and a span for each
// load. Keys appear in neither.
package tierotel

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tiercache/tiercache/metrics/internal/series"
	"github.com/tiercache/tiercache/tier"
)

const scope = "github.com/tiercache/tiercache/metrics/tierotel"

// Observe reports the client's health and its open caches, also those made later, until the
// registration is unregistered. It reads Stats at each collection, and adds nothing to the cost of a
// read. Several clients of one provider need attrs that tell them apart.
//
// The names are tierprom's, dotted and with no _total, such as tiercache.load.errors. OpenTelemetry cannot observe
// a histogram, so loads are three counters: tiercache.loads, tiercache.load.time, and tiercache.load.within by le.
func Observe(client *tier.Client, provider metric.MeterProvider, attrs ...attribute.KeyValue) (metric.Registration, error) {
	b := &builder{meter: provider.Meter(scope)}
	health, caches, loads := instrument(b, series.Client), instrument(b, series.Cache), instrumentLoads(b)
	if b.err != nil {
		return nil, fmt.Errorf("tierotel: %w", b.err)
	}
	common := metric.WithAttributes(attrs...)
	return b.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		stats := client.Stats()
		if !stats.LocalOnly {
			health(o, stats, common)
		}
		for name, s := range stats.Caches {
			cache := with("cache", name)
			caches(o, s, common, cache)
			loads(o, s, common, cache)
		}
		return nil
	}, b.all...)
}

// reporter observes some instruments' values in stats.
type reporter[S any] func(o metric.Observer, stats S, attrs ...metric.ObserveOption)

func instrument[S any](b *builder, metrics []series.Metric[S]) reporter[S] {
	instruments := make([]metric.Int64Observable, len(metrics))
	for i, m := range metrics {
		var err error
		if m.Counter {
			instruments[i], err = b.meter.Int64ObservableCounter(m.Name, metric.WithDescription(m.Help))
		} else {
			instruments[i], err = b.meter.Int64ObservableGauge(m.Name, metric.WithDescription(m.Help))
		}
		b.add(instruments[i], err)
	}
	return func(o metric.Observer, stats S, attrs ...metric.ObserveOption) {
		for i, m := range metrics {
			if m.ByLabel == nil {
				o.ObserveInt64(instruments[i], m.Value(stats), attrs...)
				continue
			}
			for value, n := range m.ByLabel(stats) {
				o.ObserveInt64(instruments[i], int64(n), append(attrs, with(m.Label, value))...)
			}
		}
	}
}

// instrumentLoads reports the histogram of loads as counters, since OpenTelemetry has no instrument
// for observing one that is kept elsewhere.
func instrumentLoads(b *builder) reporter[tier.Stats] {
	count, err := b.meter.Int64ObservableCounter("tiercache.loads", metric.WithDescription("Loader calls, refreshes included."))
	b.add(count, err)
	within, err := b.meter.Int64ObservableCounter("tiercache.load.within", metric.WithDescription("Loader calls that took at most le seconds."))
	b.add(within, err)
	total, err := b.meter.Float64ObservableCounter("tiercache.load.time", metric.WithDescription("Time spent in loader calls."), metric.WithUnit("s"))
	b.add(total, err)
	return func(o metric.Observer, s tier.Stats, attrs ...metric.ObserveOption) {
		o.ObserveInt64(count, int64(s.Loads), attrs...)
		o.ObserveFloat64(total, s.LoadTime.Seconds(), attrs...)
		for _, bucket := range s.LoadLatency {
			le := strconv.FormatFloat(bucket.UpTo.Seconds(), 'f', -1, 64)
			o.ObserveInt64(within, int64(bucket.Count), append(attrs, with("le", le))...)
		}
		o.ObserveInt64(within, int64(s.Loads), append(attrs, with("le", "+Inf"))...)
	}
}

// builder gathers instruments for the callback, and the errors of making them.
type builder struct {
	meter metric.Meter
	all   []metric.Observable
	err   error
}

func (b *builder) add(o metric.Observable, err error) {
	b.all, b.err = append(b.all, o), errors.Join(b.err, err)
}

func with(key, value string) metric.ObserveOption {
	return metric.WithAttributes(attribute.String(key, value))
}
