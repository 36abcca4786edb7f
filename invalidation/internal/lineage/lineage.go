// Package lineage records in Redis which sets of rules a fleet has run, so that a release can go on from where
// the one before it stands.
package lineage

import (
	"context"
	"encoding/json"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// life is how long a roster is kept that nobody writes.
const life = 7 * 24 * time.Hour

// Set is one release's rules.
type Set struct {
	Name  string          `json:"-"` // of what holds its place: a follower's key, or a consumer group
	Rules change.Outlines `json:"rules"`
	// Line is shared by the sets that have taken each other's places. It is the name of the first.
	Line string `json:"line,omitempty"`
	// Shared says that another fleet may have moved its place, so that any of its rules may have missed changes.
	Shared bool `json:"shared,omitempty"`
}

// Succeeds reports whether s may take the place of other. Another service's rules, on the same database and
// under the same prefix, must be left alone.
func (s Set) Succeeds(other Set) bool {
	return s.Line != "" && s.Line == other.Line || s.Rules.Replaces(other.Rules)
}

// Roster is the hash that holds the sets of one fleet and one origin, by name.
type Roster struct {
	Redis redis.UniversalClient
	Key   string
}

// Read returns the sets, in no order. One that cannot be read is left out.
func (r Roster) Read(ctx context.Context) (sets []Set, err error) {
	fields, err := r.Redis.HGetAll(ctx, r.Key).Result()
	for name, text := range fields {
		if set := (Set{Name: name}); json.Unmarshal([]byte(text), &set) == nil && len(set.Rules) > 0 {
			sets = append(sets, set)
		}
	}
	return sets, err
}

// Record adds the sets, or replaces them.
func (r Roster) Record(ctx context.Context, sets ...Set) error {
	var fields []string
	for _, set := range sets {
		text, err := json.Marshal(set)
		if err != nil {
			return err
		}
		fields = append(fields, set.Name, string(text))
	}
	_, err := r.Redis.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.HSet(ctx, r.Key, fields)
		pipe.PExpire(ctx, r.Key, life)
		return nil
	})
	return err
}

// keep writes first what allocates nothing, which lets the rest pass on a full Redis.
var keep = redis.NewScript(`redis.call('PEXPIRE', KEYS[1], ARGV[3])
if not redis.call('HGET', KEYS[1], ARGV[1]) then redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) end
return redis.call('PEXPIRE', KEYS[1], ARGV[3])`)

// Keep adds the set unless it is there, and prolongs the roster's life.
func (r Roster) Keep(ctx context.Context, set Set) error {
	text, err := json.Marshal(set)
	if err != nil {
		return err
	}
	return keep.Run(ctx, r.Redis, []string{r.Key}, set.Name, text, life.Milliseconds()).Err()
}

// Forget removes a set.
func (r Roster) Forget(ctx context.Context, name string) error {
	return r.Redis.HDel(ctx, r.Key, name).Err()
}
