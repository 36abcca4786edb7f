package postgres

import (
	"context"
	"slices"

	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// transaction is what it takes to ask whether readers can see a commit. They can see the zero one.
type transaction struct {
	id uint32
	// andOlder stands for every transaction up to id.
	andOlder bool
}

// snapshot is pg_current_snapshot(). Its ids have 64 bits, and those in the log only the lower 32.
type snapshot struct {
	Oldest  int64   // all before it have ended
	Next    int64   // none from it on has
	Running []int64 // between the two
}

// Look asks what readers can see now.
func (s server) Look(ctx context.Context) (func(transaction) follow.Visibility, error) {
	now, err := queryOne[snapshot](ctx, s, `SELECT pg_snapshot_xmin(s)::text::bigint, pg_snapshot_xmax(s)::text::bigint,
		ARRAY(SELECT pg_snapshot_xip(s)::text::bigint) FROM pg_current_snapshot() AS s`)
	return now.visibility, err
}

func (s snapshot) visibility(t transaction) follow.Visibility {
	id := s.Next + int64(int32(t.id-uint32(s.Next))) // the server keeps ids within 2^31 of each other
	if t.id == 0 || id < s.Oldest || !t.andOlder && id < s.Next && !slices.Contains(s.Running, id) {
		return follow.Visible
	}
	return follow.Hidden
}
