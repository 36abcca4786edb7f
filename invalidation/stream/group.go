package stream

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// A group gives each message to one member, so all its members must do the same with it. Hence each fleet has a
// group for each set of rules, called Group:Prefix:ID, and an instance with a LocalOnly cache has one to itself.

const (
	// alone stands in the name for the prefix, which cannot have a '#'.
	alone = ":#local:"
	// recordMark begins the name of a consumer that takes no messages. The rest of its name is the group's rules, and
	// its idle time tells whether the group is in use. As part of the stream it cannot be evicted without the group.
	recordMark = "rules "
)

// group is the one to which a consumer belongs.
type group struct {
	name   string
	family string // begins the names of the groups that it may succeed, or retire
	record string
	alone  bool
}

func groupOf(rules *change.Rules, opts Options) (group, error) {
	outlines := rules.OutlinesWithPlain(opts.Prefix)
	record, err := json.Marshal(outlines)
	g := group{family: opts.Group + ":" + opts.Prefix + ":", record: recordMark + string(record), alone: rules.LocalOnly()}
	g.name = g.family + outlines.ID()
	if g.alone {
		g.name = opts.Group + alone + rand.Text()
	}
	return g, err
}

// isRelative reports whether name is another group of g's family.
func (g group) isRelative(name string) bool {
	id, ok := strings.CutPrefix(name, g.family)
	return ok && name != g.name && !strings.Contains(id, ":")
}

// mayRetire reports whether g's members remove that group once nobody uses it. Nobody goes on from an instance's
// own, and its program may have no instance left to remove it.
func (g group) mayRetire(name string) bool {
	return g.isRelative(name) || name != g.name && strings.Contains(name, alone)
}

// announce records the rules, and shows that they are in use. Before Redis 7.2 a read of new messages does
// not count as a consumer's activity unless it finds some; a read of its own history does.
func (c *consumer) announce(ctx context.Context) error {
	err := c.Redis.XReadGroup(ctx, &redis.XReadGroupArgs{
		Group: c.group.name, Consumer: c.group.record, Streams: []string{c.Stream, start}, Count: 1, Block: -1,
	}).Err()
	if errors.Is(err, redis.Nil) {
		return nil
	}
	return err
}

// rulesOf returns what a group has recorded, which may be nothing.
func (c *consumer) rulesOf(ctx context.Context, name string) (rules change.Outlines, err error) {
	members, err := c.Redis.XInfoConsumers(ctx, c.Stream, name).Result()
	for _, member := range members {
		if record, ok := strings.CutPrefix(member.Name, recordMark); ok && json.Unmarshal([]byte(record), &rules) == nil {
			return rules, nil
		}
	}
	return nil, err
}

// leave removes a group that nobody else will use. If that fails, another consumer retires it.
func (c *consumer) leave(ctx context.Context) {
	if c.group.alone {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		c.Redis.XGroupDestroy(ctx, c.Stream, c.group.name)
	}
}
