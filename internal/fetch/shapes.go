package fetch

import (
	"context"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/values"
	"github.com/tiercache/tiercache/l2"
)

// schemaRetry is how soon to ask again for a schema that its build has yet to register.
const schemaRetry = time.Second

// shapes knows which builds' records this one can decode. A cache with a loader needs only its own. A
// NoLoader cache also takes those with more or fewer fields, whose builds have registered their schemas.
type shapes struct {
	cache  *fleet.Cache
	store  *l2.Store
	values *values.Handler
	known  sync.Map // a readability for each shape
}

type readability struct {
	readable bool
	until    clock.Time
}

// newest returns the latest of an entry's records that this build can decode.
func (s *shapes) newest(ctx context.Context, e l2.Entry) (newest l2.Record, found bool, err error) {
	var buffer [2]l2.Record
	for _, r := range e.AppendRecords(buffer[:0]) {
		readable, err := s.reads(ctx, r.Shape)
		if err != nil {
			return l2.Record{}, false, err
		}
		if readable && (!found || r.LoadedAt > newest.LoadedAt) {
			newest, found = r, true
		}
	}
	return newest, found, nil
}

func (s *shapes) reads(ctx context.Context, shape uint64) (bool, error) {
	if own := s.values.Opens(shape); own || !s.cache.NoLoader {
		return own, nil
	}
	if r := s.lastKnown(shape); clock.Now() < r.until {
		return r.readable, nil
	}
	schema, err := s.store.Schema(ctx, s.cache.Name, shape)
	if err != nil {
		return false, err
	}
	r := readability{until: clock.Never}
	switch {
	case len(schema) > 0:
		r.readable = s.values.Schema.Reads(schema)
	case s.values.Schema.GrewFrom(shape):
		r.readable = true
	default:
		r.until = clock.Now().Add(schemaRetry)
	}
	s.known.Store(shape, r)
	return r.readable, nil
}

// foreign reports whether a shape that newest has met is of no use to this build.
func (s *shapes) foreign(shape uint64) bool {
	return !s.values.Opens(shape) && !s.lastKnown(shape).readable
}

func (s *shapes) lastKnown(shape uint64) readability {
	known, _ := s.known.Load(shape)
	r, _ := known.(readability)
	return r
}
