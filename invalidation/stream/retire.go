package stream

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// idleRounds is for how many rounds of upkeep nobody must have used a group before it is removed: 30 s by default.
const idleRounds = 12

// sighting is since when a consumer has seen another group stand still.
type sighting struct {
	at    string
	since time.Time
}

// retire removes the groups of former rules and of dead instances, which would hold back Trim for ever. A
// mistake costs no message: the group's members make it again, and clear what nobody has served meanwhile.
//
// Redis's idle times are not enough, since they also run through an outage and are not replicated. So this consumer
// must itself have watched for as long, without a failure.
func (c *consumer) retire(ctx context.Context, stream extent, groups []redis.XInfoGroup) {
	before := c.sightings
	c.sightings = map[string]sighting{}
	for _, g := range groups {
		// A group called just Group has no record. Its members show only by taking messages, so some must be waiting.
		unrecorded := g.Name == c.Group && compareIDs(g.LastDeliveredID, stream.last) < 0
		if !unrecorded && !c.group.mayRetire(g.Name) {
			continue
		}
		seen := before[g.Name]
		if seen.at != g.LastDeliveredID {
			seen = sighting{g.LastDeliveredID, time.Now()}
		}
		switch {
		case time.Since(seen.since) < idleRounds*c.round():
			c.sightings[g.Name] = seen
		case !c.inUse(ctx, g.Name) && c.Redis.XGroupDestroy(ctx, c.Stream, g.Name).Val() > 0:
			c.Logger.InfoContext(ctx, "tiercache: removed a consumer group that nobody uses any more", "group", g.Name)
		}
	}
}

// inUse takes a failure for yes.
func (c *consumer) inUse(ctx context.Context, name string) bool {
	members, err := c.Redis.XInfoConsumers(ctx, c.Stream, name).Result()
	return err != nil || slices.ContainsFunc(members, func(m redis.XInfoConsumer) bool { return m.Idle < idleRounds*c.round() })
}
