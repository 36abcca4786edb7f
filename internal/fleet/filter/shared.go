package filter

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/bloom"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/l2"
)

// writersWait is how long a build waits before its scan. By then a running Update has announced its
// key to the new bitmap, or lost its lock.
const writersWait = 3 * time.Second

// Shared is a pair of bitmaps in Redis: one is in use while the other is built. Writers add their
// keys with l2.Store.AddToFilters.
type Shared struct {
	Store    *l2.Store
	Judge    *validity.Judge
	Standing func() Standing
}

// Standing says whether the bitmaps have been told of every write.
type Standing struct {
	Usable bool    // every writer adds its keys, and Redis is not known to have lost any
	Since  l2.Time // a bitmap from before may lack some
	Missed l2.Time // when an instance was last found to have vanished, perhaps with keys to add; or 0
	Losses uint64  // changes with each loss
}

// covers judges a bitmap by the end of its build. A builder that hears of a vanished instance gives up, and has
// writersWait to hear.
func (s Standing) covers(b *l2.Bitmap) bool {
	return b.BuiltAt >= s.Since && b.BuiltAt >= s.Missed+l2.Time(writersWait.Microseconds())
}

var errMissed = errors.New("an instance has vanished that may have known of new keys")

// Rejects implements Bitmaps.
func (s Shared) Rejects(ctx context.Context, texts []string) []bool {
	rejected := make([]bool, len(texts))
	before := s.Standing()
	bitmaps, err := s.Store.Probe(ctx, s.Judge.Cache, texts)
	if b := s.inUse(&bitmaps, before); err == nil && b != nil && s.Standing() == before && len(b.Answers) == len(texts) {
		for i, answer := range b.Answers {
			rejected[i] = answer == '0'
		}
	}
	return rejected
}

func (s Shared) inUse(bitmaps *[2]l2.Bitmap, standing Standing) (newest *l2.Bitmap) {
	for i := range bitmaps {
		b := &bitmaps[i]
		if standing.Usable && b.Ready && standing.covers(b) && s.Judge.Accepts(b.Stamp, nil) && (newest == nil || b.BuiltAt > newest.BuiltAt) {
			newest = b
		}
	}
	return newest
}

func (s Shared) inspect(ctx context.Context, p Plan) (status Status, build func() error) {
	bitmaps, err := s.Store.Probe(ctx, s.Judge.Cache, nil)
	standing := s.Standing()
	inUse, due := s.inUse(&bitmaps, standing), err == nil && standing.Usable && !bitmaps[0].Building() && !bitmaps[1].Building()
	if inUse != nil {
		status = Status{Ready: true, Keys: inUse.Keys}
		// Only a larger shape replaces another, or two versions of a program would take turns forever.
		due = due && (inUse.Shape.Bits < p.Shape.Bits || clock.Now().Sub(s.Store.Clock.Local(inUse.BuiltAt)) >= p.Rebuild)
	}
	if !due {
		return status, nil
	}
	target, old := &bitmaps[0], &bitmaps[1]
	if inUse == target {
		target, old = old, target
	}
	return status, func() error { return s.build(ctx, p, target, old) }
}

func (s Shared) build(ctx context.Context, p Plan, target, old *l2.Bitmap) error {
	missed := s.Standing().Missed
	build, err := s.Store.StartBuild(ctx, target, p.Shape, s.Judge.Terms().Stamp)
	if build == nil {
		return err
	}
	scanning, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stopRenewing := l2.Renewing(func(ctx context.Context) {
		if err := build.Renew(ctx); errors.Is(err, l2.ErrBuildLost) {
			stop(err)
		}
	})
	bitmap := bloom.New(p.Shape)
	keys, err := p.scan(scanning, s.Judge, writersWait+s.Judge.ReplicaLag, bitmap.Add)
	if stopRenewing(); err == nil && s.Standing().Missed != missed {
		err = errMissed
	}
	if err == nil {
		// If no instance is left to rebuild it, it goes.
		err = build.Finish(ctx, bitmap.Bits, keys, min(p.Rebuild, 365*24*time.Hour)*3+time.Minute)
	}
	if err != nil {
		build.Abandon(ctx)
		return err
	}
	s.Store.Retire(ctx, old)
	return nil
}
