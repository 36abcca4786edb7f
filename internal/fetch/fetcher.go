// Package fetch answers the reads that L1 cannot. It knows no types, so it is compiled once.
//
// read.go is the caller's side, and miss.go names the steps. Where a value is looked for and stored is a
// backend, and what it is wanted for is a policy.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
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

// Callbacks are the functions of tier.Config, or nil. Each value is a pointer to a V.
type Callbacks struct {
	Load      func(context.Context, copies.Key) (any, error)
	LoadMany  func(context.Context, []copies.Key) ([]any, error) // by key; nil for a missing row
	Tags      func(copies.Key, any) []string
	ExpiresAt func(copies.Key, any) time.Time
}

// Fetcher fetches for one cache. Its durations are those of tier.Config and tier.Options.
type Fetcher struct {
	Callbacks
	LoadContext func(context.Context) context.Context
	LoadTimeout time.Duration
	WaitFresh   time.Duration
	OutageGrace time.Duration
	Log         *slog.Logger
	Rejected    func(copies.Key) // if set, it is told of each key that the filter turns away

	Table    *copies.Table
	Fleet    *fleet.Cache // this cache among the instances
	Values   *values.Handler
	Limiter  *admit.Limiter
	Tasks    *tasks.Group
	AsSource func() *derive.Source // the cache, as derived values see it
	Counts   Counts

	backend  backend
	shared   *redis // that backend, unless there is no Redis
	warming  policy
	backlog  backlog
	futility futility
	filling  atomic.Int64 // flights whose leaders have been answered early
	failing  atomic.Bool  // the last load here has failed
}

// Open readies a Fetcher whose exported fields are set. remote is nil if there is no Redis.
func (f *Fetcher) Open(remote *fleet.Remote) {
	f.backlog.begun = make(chan struct{}, mostBegun)
	if remote == nil {
		f.backend, f.warming = local{f}, warmingL1
		f.Table.RecheckAfter, f.Table.OnlyCopy = copies.Forever, true
	} else {
		f.shared = newRedis(f, remote)
		f.backend, f.warming = f.shared, warmingRedis
	}
}

// OpenDerived is Open for a cache whose values are computed from others.
func (f *Fetcher) OpenDerived(graph *derive.Graph) {
	f.Open(nil)
	f.backend = derived{local{f}, graph}
}

// enter makes the caller a task, or returns why not.
func (f *Fetcher) enter(ctx context.Context) (refusal copies.Answer) {
	switch {
	case f.Tasks.Count() >= maxTasks:
		f.Counts.Shed.Add(1)
		return failure(errTooManyFetches)
	case ctx.Err() != nil:
		refusal.Err = ctx.Err()
	case !f.Tasks.Enter():
		refusal.Err = tasks.ErrClosed
	}
	return refusal
}

func failure(err error) copies.Answer { return copies.Answer{Source: copies.FromLoader, Err: err} }
