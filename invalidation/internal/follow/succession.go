package follow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/lineage"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

// Each set of rules has its own election and position, so both releases of a deploy are served while both run.
// A new set begins where a former one stands, and retires that once nobody follows it.

// idleLeases is for how many leases nobody must have followed former rules before they are retired.
const idleLeases = 10

const neededCommands = "+eval +evalsha +time +publish +subscribe +hget +hmget +hgetall +hset +hdel +del +pexpire +pttl"

// Former is another set of rules of the same fleet.
type Former[P any] struct {
	Key      string // its Config.Key
	Position P
	// New are this follower's rules that it did not serve. Their caches must be cleared.
	New []change.Rule
	// Kept are the rules of the sets that remain, for Retire.
	Kept change.Outlines
}

// standing is a set of rules with its record.
type standing struct {
	lineage.Set
	position string
	idle     time.Duration // since anybody had its lease
	held     bool
}

func hasPosition[P any](s standing) bool {
	none, _ := json.Marshal(new(P))
	return s.position != "" && s.position != string(none)
}

func (f *follower[P]) roster() lineage.Roster {
	return lineage.Roster{Redis: f.Redis, Key: f.RosterKey()}
}

// readSets returns this follower's own set and the others, one of which may be of the release that recorded none.
func (f *follower[P]) readSets(ctx context.Context) (own standing, others []standing, err error) {
	sets, err := f.roster().Read(ctx)
	if err != nil {
		return own, nil, err
	}
	unrecorded := lineage.Set{Name: f.UnrecordedKey(), Rules: f.outlines.Unrecorded(), Shared: f.unrecordedShared()}
	for _, set := range []lineage.Set{{Name: f.Key(), Rules: f.outlines}, unrecorded} {
		if !slices.ContainsFunc(sets, func(known lineage.Set) bool { return known.Name == set.Name }) {
			sets = append(sets, set)
		}
	}
	for _, set := range sets {
		guessed := set.Name == f.UnrecordedKey() && set.Line == ""
		if guessed && f.unrecordedDenied.Load() {
			continue
		}
		s, found, err := f.readRecord(ctx, set)
		switch {
		case guessed && redis.HasErrorPrefix(err, "NOPERM"):
			f.unrecordedDenied.Store(true)
		case guessed && err == nil && !found:
		case err != nil:
			return own, nil, err
		case set.Name == f.Key():
			own = s
		default:
			others = append(others, s)
		}
	}
	return own, others, nil
}

func (f *follower[P]) readRecord(ctx context.Context, set lineage.Set) (s standing, found bool, err error) {
	pipe := f.Redis.Pipeline()
	fields, life := pipe.HGetAll(ctx, set.Name), pipe.PTTL(ctx, set.Name)
	if _, err := pipe.Exec(ctx); err != nil {
		return s, false, err
	}
	record := fields.Val()
	s = standing{Set: set, position: record["position"], idle: recordLife - max(life.Val(), 0), held: record["holder"] != ""}
	return s, len(record) > 0, nil
}

// predecessor picks the set with a position that has served most of these rules, and among equals the latest.
func (f *follower[P]) predecessor(own standing, others []standing) (best standing, found bool) {
	candidates := slices.DeleteFunc(slices.Clone(others), func(s standing) bool {
		return !hasPosition[P](s) || !own.Succeeds(s.Set)
	})
	if len(candidates) == 0 {
		return best, false
	}
	return slices.MinFunc(candidates, func(a, b standing) int {
		return cmp.Or(cmp.Compare(len(f.unserved(a)), len(f.unserved(b))), cmp.Compare(a.idle, b.idle))
	}), true
}

// unserved returns the rules whose work s has not done.
func (f *follower[P]) unserved(s standing) []change.Rule {
	if s.Shared {
		return f.Rules.WithTables()
	}
	return f.Rules.Unserved(f.Prefix, s.Rules)
}

// likelyStart returns the position from which a term would begin now.
func (f *follower[P]) likelyStart(ctx context.Context) (from P, err error) {
	if f.Alone {
		return from, nil
	}
	own, others, err := f.readSets(ctx)
	if redis.HasErrorPrefix(err, "NOPERM") {
		return from, Refuse("%w: allow the Redis user ~%s:* &%[2]s:* %s", err, f.Prefix, neededCommands)
	}
	if former, found := f.predecessor(own, others); found && !hasPosition[P](own) {
		own = former
	}
	return decode[P](own.position), err
}

// Predecessor returns the former rules from whose position a follower without one can go on, or nil. It first
// retires their own predecessors, so that quick deploys do not pile up.
func (t *Term[P]) Predecessor(ctx context.Context) (*Former[P], error) {
	if t.Alone {
		return nil, nil
	}
	own, others, err := t.readSets(ctx)
	former, found := t.predecessor(own, others)
	if err != nil || !found {
		return nil, err
	}
	former.Line = cmp.Or(former.Line, former.Name)
	own.Line = former.Line
	if err := t.roster().Record(ctx, former.Set, own.Set); err != nil && !redis.HasErrorPrefix(err, "OOM") {
		return nil, err
	}
	t.retire(ctx, others, func(s standing) bool {
		return s.Line == own.Line && s.Name != former.Name && s.idle > former.idle && (!s.held || s.idle > t.Lease)
	})
	return &Former[P]{Key: former.Name, Position: decode[P](former.position), New: t.unserved(former)}, nil
}

// Refresh reads the former rules' position again, which moves on while their release runs.
func (t *Term[P]) Refresh(ctx context.Context, former *Former[P]) error {
	s, _, err := t.readRecord(ctx, lineage.Set{Name: former.Key})
	former.Position = decode[P](s.position)
	return err
}

// keepRecords keeps the rules on the roster, and retires those that they have succeeded.
func (t *Term[P]) keepRecords(ctx context.Context) {
	for pause := time.Duration(0); retry.Sleep(ctx, pause); pause = t.Lease {
		own, others, err := t.readSets(ctx)
		if err != nil || t.roster().Keep(ctx, lineage.Set{Name: own.Name, Rules: own.Rules}) != nil { // the renewal reports Redis's failures
			continue
		}
		if t.saved.Load() != t.began { // else it may yet need one of their positions
			t.retire(ctx, others, func(s standing) bool { return own.Succeeds(s.Set) && s.idle >= idleLeases*t.Lease })
		}
	}
}

func (t *Term[P]) retire(ctx context.Context, others []standing, due func(standing) bool) {
	kept := slices.Clone(t.outlines)
	for _, s := range others {
		if !due(s) {
			kept = append(kept, s.Rules...)
		}
	}
	for _, s := range others {
		if !due(s) {
			continue
		}
		if err := t.retireOne(ctx, s.Name, kept); err != nil && !errors.Is(err, redis.Nil) && ctx.Err() == nil {
			t.Logger.WarnContext(ctx, "tiercache: "+t.Kind+" follower cannot retire former rules yet", "key", s.Name, "error", err)
		}
	}
}

// retireOne holds the set's lease meanwhile. redis.Nil means that one of its own followers has that.
func (t *Term[P]) retireOne(ctx context.Context, key string, kept change.Outlines) error {
	position, err := t.elect(ctx, key, t.token, t.Lease)
	if err != nil {
		return err
	}
	if err := t.database.Retire(ctx, Former[P]{Key: key, Position: decode[P](position), Kept: kept}); err != nil {
		return fmt.Errorf("in the database: %w", err)
	}
	if err := cmp.Or(t.Redis.Del(ctx, key).Err(), t.roster().Forget(ctx, key)); err != nil {
		return err
	}
	t.Logger.InfoContext(ctx, "tiercache: "+t.Kind+" follower has retired former rules", "key", key)
	return nil
}
