package tier

import (
	"errors"

	"github.com/tiercache/tiercache/internal/admit"
	"github.com/tiercache/tiercache/internal/fetch"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/tasks"
)

// Match these with errors.Is.
var (
	// ErrNotFound means that there is no such row. A loader returns it, and the answer is cached
	// for NotFoundTTL.
	ErrNotFound = fetch.ErrNotFound

	// ErrOverloaded means that a load was shed to protect the database; see MaxLoads and LoadRate.
	// A read also gets it, with no load, when this instance's queue for Redis is too long.
	// From a write to a NoLoader cache, it means that there was no room for it, and nothing has changed.
	ErrOverloaded = admit.ErrOverloaded

	// ErrDeferred means that an invalidation holds on this instance but is not confirmed elsewhere,
	// because Redis is away or the context ended. It is sent again until Redis has it, and is lost
	// only if the process ends first. Do not repeat the database write. Update returns it only for a Strong cache.
	ErrDeferred = fleet.ErrDeferred

	// ErrUnavailable means that an operation needs Redis, and did nothing. Only a Set whose reply was
	// lost may have stored its value.
	ErrUnavailable = fleet.ErrUnavailable

	// ErrClosed means that the Cache or its Client has been closed.
	ErrClosed = tasks.ErrClosed
)

var errNoOwnLoader = errors.New("tier: GetOrLoad was given no loader: pass one, or call Get")
