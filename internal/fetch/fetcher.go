// Package fetch answers the reads that L1 cannot. Begin with miss.go, which names the steps. Where a
// value is looked for and stored is a backend, and what it is wanted for is a policy.
package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tiercache/tiercache/internal/admit"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/derive"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/internal/values"
)

// ErrNotFound is exported and documented by package tier.
var ErrNotFound = errors.New("tier: not found")

// maxTasks bounds the fetches under way, which outlive callers that give up.
const maxTasks = 100_000

var errTooManyFetches = fmt.Errorf("%w: %d fetches are under way", admit.ErrOverloaded, maxTasks)

// Fetcher fetches for one cache. Its functions and durations are those of tier.Config and tier.Options.
type Fetcher[K comparable, V any] struct {
	Load        func(context.Context, K) (V, error)
	LoadMany    func(context.Context, []K) (map[K]V, error)
	Normalize   func(K) K
	Tags        func(K, V) []string
	ExpiresAt   func(K, V) time.Time
	LoadContext func(context.Context) context.Context
	LoadTimeout time.Duration
	WaitFresh   time.Duration
	OutageGrace time.Duration
	Log         *slog.Logger
	Rejected    func(K) // if set, it is told of each key that the filter turns away

	Table    *copies.Table[K, V]
	Fleet    *fleet.Cache // this cache among the instances
	Values   *values.Handler[V]
	Limiter  *admit.Limiter
	Tasks    *tasks.Group
	AsSource func() *derive.Source[K, V] // the cache, as derived values see it
	Counts   Counts

	backend  backend[K, V]
	warming  *policy
	futility futility
}

// Open readies a Fetcher whose exported fields are set. remote is nil if there is no Redis.
func (f *Fetcher[K, V]) Open(remote *fleet.Remote) {
	if remote == nil {
		f.backend, f.warming, f.Table.RecheckAfter = local[K, V]{f}, &warmingL1, copies.Forever
		f.Table.OnlyCopy = true
	} else {
		f.backend, f.warming = newRedis(f, remote), &warmingL2
	}
}

// OpenDerived is Open for a cache whose values are computed from others.
func (f *Fetcher[K, V]) OpenDerived(graph *derive.Graph) {
	f.Open(nil)
	f.backend = derived[K, V]{local[K, V]{f}, graph}
}

// Text returns a key's one text form, which may outlive the call.
func (f *Fetcher[K, V]) Text(key K) (string, error) {
	_, text, err := f.Own(key)
	return text, err
}

// Own returns the cache's own copy of a caller's key, and its text.
func (f *Fetcher[K, V]) Own(key K) (own K, text string, err error) {
	own = f.Table.Keys.Own(key)
	text, err = f.Table.Keys.Text(own)
	if err = cmp.Or(err, f.Fleet.Refusal()); err != nil {
		return own, "", fmt.Errorf("tier: cache %q: %w", f.Fleet.Name, err)
	}
	return own, text, nil
}

// enter makes the caller a task, or returns why not.
func (f *Fetcher[K, V]) enter(ctx context.Context) (refusal copies.Answer[V]) {
	switch {
	case f.Tasks.Count() >= maxTasks:
		f.Counts.Shed.Add(1)
		return failure[V](errTooManyFetches)
	case ctx.Err() != nil:
		refusal.Err = ctx.Err()
	case !f.Tasks.Enter():
		refusal.Err = tasks.ErrClosed
	}
	return refusal
}

func failure[V any](err error) copies.Answer[V] {
	return copies.Answer[V]{Source: copies.FromLoader, Err: err}
}
