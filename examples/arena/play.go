package main

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/tier"
)

// scene is a story, and the code that plays it. That fails on a wrong answer, never on a slow one.
type scene struct {
	title, story string
	play         func(*take, context.Context) error
}

// take is one playing of a scene, and its measurements.
type take struct {
	*stage

	mu        sync.Mutex
	latencies []time.Duration
	sources   map[tier.Source]int
	stale     int
	notes     []string
}

func (s *stage) play(ctx context.Context) error {
	began := time.Now()
	for _, sc := range scenes {
		if err := s.playScene(ctx, sc); err != nil {
			return fmt.Errorf("%s: %w", sc.title, err)
		}
	}
	fmt.Fprintf(s.out, "\nEvery answer was checked: %d scenes in %v. The code to copy is examples/arena/server.go.\n", len(scenes), round(time.Since(began)))
	return nil
}

func (s *stage) playScene(ctx context.Context, sc scene) error {
	fmt.Fprintf(s.out, "\n%s: %s\n", sc.title, sc.story)
	t, before := &take{stage: s, sources: map[tier.Source]int{}}, s.db.queries.Load()
	if err := sc.play(t, ctx); err != nil {
		return err
	}
	t.report(s.db.queries.Load() - before)
	return nil
}

func (t *take) report(queries int64) {
	var sources []string
	for source := tier.SourceL1; source <= tier.SourceFilter; source++ {
		if n := t.sources[source]; n > 0 {
			sources = append(sources, fmt.Sprintf("%v %d", source, n))
		}
	}
	if t.stale > 0 {
		sources[len(sources)-1] += fmt.Sprintf(" (%d stale)", t.stale)
	}
	slices.Sort(t.latencies)
	n := len(t.latencies)
	fmt.Fprintf(t.out, "  requests          %d\n  answered by       %s\n  database queries  %d\n  latency           median %v, 99%% %v, worst %v\n",
		n, strings.Join(sources, ", "), queries, round(t.latencies[n/2]), round(t.latencies[(n-1)*99/100]), round(t.latencies[n-1]))
	for _, note := range t.notes {
		fmt.Fprintf(t.out, "  %s\n", note)
	}
}

func (t *take) note(label, format string, args ...any) {
	t.notes = append(t.notes, fmt.Sprintf("%-18s", label)+fmt.Sprintf(format, args...))
}

// request is one read from a server.
type request[V any] func(context.Context, *server) (tier.Result[V], error)

// measure makes a request and counts it.
func (r request[V]) measure(ctx context.Context, t *take, srv *server) (V, error) {
	began := time.Now()
	result, err := r(ctx, srv)
	took := time.Since(began)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.latencies = append(t.latencies, took)
	t.sources[result.Source]++
	if result.Stale {
		t.stale++
	}
	return result.Value, err
}

// expect makes a request that has one right answer.
func (r request[V]) expect(ctx context.Context, t *take, srv *server, want V) error {
	got, err := r.measure(ctx, t, srv)
	if err == nil && !reflect.DeepEqual(got, want) {
		return t.wrong(srv, got, want)
	}
	return err
}

// expectEverywhere makes that request once on each server.
func (r request[V]) expectEverywhere(ctx context.Context, t *take, want V) error {
	return t.crowd(ctx, 1, func(ctx context.Context, srv *server, _ int) error { return r.expect(ctx, t, srv, want) })
}

// follow repeats a request on every server until its answer has changed from old to want.
func (r request[V]) follow(ctx context.Context, t *take, callers int, old, want V) error {
	return t.crowd(ctx, callers, func(ctx context.Context, srv *server, _ int) error {
		for {
			got, err := r.measure(ctx, t, srv)
			switch {
			case err != nil || reflect.DeepEqual(got, want):
				return err
			case !reflect.DeepEqual(got, old):
				return t.wrong(srv, got, want)
			}
			if err := pause(ctx, time.Millisecond); err != nil {
				return fmt.Errorf("%w, until: %w", t.wrong(srv, got, want), err)
			}
		}
	})
}

func (t *take) wrong(srv *server, got, want any) error {
	return fmt.Errorf("wrong answer: server %d gave %+v, and the database has %+v", slices.Index(t.servers, srv)+1, got, want)
}

// crowd lets that many callers loose on each server at once, and numbers them from 0 across all.
func (t *take) crowd(ctx context.Context, callers int, call func(ctx context.Context, srv *server, caller int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	start := make(chan struct{})
	for i := range callers * len(t.servers) {
		group.Go(func() error {
			<-start
			return call(ctx, t.servers[i%len(t.servers)], i)
		})
	}
	close(start)
	return group.Wait()
}

// round keeps three digits.
func round(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
