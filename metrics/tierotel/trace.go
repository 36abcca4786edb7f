package tierotel

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/tiercache/tiercache/tier"
)

// LoadContext is for tier.Options.LoadContext. It lets loaders see which span the caller was in, and
// none of its other values.
func LoadContext(caller context.Context) context.Context {
	return trace.ContextWithSpanContext(context.Background(), trace.SpanContextFromContext(caller))
}

// Trace returns cfg with loaders that make a span, "load NAME", for each call. ErrNotFound is not
// recorded as an error.
//
// If the client has LoadContext, the span links to the request that caused the load. It is also that
// request's child, so that the two are sampled together, and may outlast it. Requests that shared the
// load are not linked, and loads for TryGet, KeepHot and a pin's renewal start their own trace. A span holds
// no key, but it does hold the text of the loader's error.
func Trace[K comparable, V any](cfg tier.Config[K, V], provider trace.TracerProvider) tier.Config[K, V] {
	t := loadTracer{provider.Tracer(scope), cfg.Name}
	if load := cfg.Load; load != nil {
		cfg.Load = func(ctx context.Context, key K) (value V, err error) {
			t.span(ctx, 1, func(ctx context.Context) error {
				value, err = load(ctx, key)
				return err
			})
			return value, err
		}
	}
	if loadMany := cfg.LoadMany; loadMany != nil {
		cfg.LoadMany = func(ctx context.Context, keys []K) (values map[K]V, err error) {
			t.span(ctx, len(keys), func(ctx context.Context) error {
				values, err = loadMany(ctx, keys)
				return err
			})
			return values, err
		}
	}
	return cfg
}

type loadTracer struct {
	tracer trace.Tracer
	cache  string
}

var errNoReturn = errors.New("the loader panicked or ended its goroutine")

func (t loadTracer) span(ctx context.Context, keys int, load func(context.Context) error) {
	ctx, span := t.tracer.Start(ctx, "load "+t.cache,
		trace.WithLinks(trace.LinkFromContext(ctx)),
		trace.WithAttributes(attribute.String("tiercache.cache", t.cache), attribute.Int("tiercache.key_count", keys)))
	err := errNoReturn
	defer func() {
		if err != nil && !errors.Is(err, tier.ErrNotFound) {
			span.RecordError(err)
			span.SetStatus(codes.Error, err.Error())
		}
		span.End()
	}()
	err = load(ctx)
}
