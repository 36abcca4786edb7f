package follow

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

const defaultPrefix = "tier"

// Config is the part of a follower's options that every database has.
type Config struct {
	Rules  *change.Rules
	Kind   string // such as "binlog"
	Origin string // the database's address
	Name   string // tells apart followers that are otherwise the same
	Redis  redis.UniversalClient
	Prefix string
	Lease  time.Duration
	Logger *slog.Logger

	// Alone is set by Complete if a cache is LocalOnly. The follower then has no Redis and no election.
	Alone bool

	givenPrefix string
	outlines    change.Outlines
	key         string
}

var validPrefix = regexp.MustCompile(`^[A-Za-z0-9_.-]+$`)

// Complete fills in the defaults, Redis and Prefix from the caches, and checks all but Redis.
func (c *Config) Complete() error {
	const minLease = 100 * time.Millisecond
	if !c.Rules.Valid() {
		return errors.New("no feed: make one with feed.New")
	}
	rdb, prefix := c.Rules.Fleet()
	c.Alone, c.givenPrefix = c.Rules.LocalOnly(), c.Prefix
	c.Redis, c.Prefix = cmp.Or(c.Redis, rdb), cmp.Or(c.Prefix, prefix, defaultPrefix)
	c.Lease = cmp.Or(c.Lease, 3*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("database", c.Origin)
	c.outlines = c.Rules.Outlines(c.Prefix)
	c.key = c.keyOf(c.Prefix, c.FleetID()+"_"+c.outlines.ID())
	switch {
	case len(c.outlines) == 0:
		return errors.New("no rule names a table: add one with feed.Table")
	case !validPrefix.MatchString(c.Prefix):
		return fmt.Errorf("Options.Prefix is %q: use letters, digits, '_', '.' and '-'", c.Prefix)
	case c.Lease < minLease:
		return fmt.Errorf("Options.Lease is %v: give %v or more, such as 3*time.Second", c.Lease, minLease)
	}
	return nil
}

func (c *Config) keyOf(prefix, id string) string {
	return fmt.Sprintf("%s:#%s:%s", prefix, c.Kind, id) // '#' is in no cache's name
}

// Key is the Redis key of the followers that may stand in for each other. Those with other rules may not.
func (c *Config) Key() string { return c.key }

// RosterKey is the Redis key under which each release of the fleet records its rules.
func (c *Config) RosterKey() string {
	return fmt.Sprintf("%s:#rules:%s:%s", c.Prefix, c.Kind, c.FleetID())
}

// FleetID is shared by every release of the fleet that follows the origin.
func (c *Config) FleetID() string { return change.Outlines{}.ID(c.Prefix, c.Origin, c.Name) }

// UnrecordedKey is what Key was in the release that recorded no rules, and took no prefix from the caches.
func (c *Config) UnrecordedKey() string {
	identity := sha256.Sum256([]byte(c.Origin + "\n" + c.outlines.Unrecorded().Describe() + c.Name))
	return c.keyOf(cmp.Or(c.givenPrefix, defaultPrefix), fmt.Sprintf("%x", identity[:8]))
}

// unrecordedShared reports whether another fleet may have had the same UnrecordedKey, and so kept changes from this
// one. Every fleet that gave no prefix stood for election under the default.
func (c *Config) unrecordedShared() bool {
	elected := cmp.Or(c.givenPrefix, defaultPrefix)
	return elected == defaultPrefix || slices.ContainsFunc(c.outlines, func(o change.Outline) bool { return o.Prefix != elected })
}

// Beat is the time between two renewals of the lease.
func (c *Config) Beat() time.Duration { return min(c.Lease/6, time.Second) }
