package stream

import (
	"cmp"
	"context"
	"slices"
)

// maxTrims bounds the calls of one round. Each removes 10,000 entries at most, by Redis's default.
const maxTrims = 20

// trim removes what every group has acknowledged, if asked to. A failure holds up no message.
func (c *consumer) trim(ctx context.Context) {
	if !c.Trim {
		return
	}
	keepFrom, err := c.oldestNeeded(ctx)
	for round, removed := 0, int64(1); err == nil && removed > 0 && round < maxTrims; round++ {
		removed, err = c.Redis.XTrimMinIDApprox(ctx, c.Stream, keepFrom, 0).Result()
	}
	if err != nil && !c.trimFailed && ctx.Err() == nil {
		c.Logger.WarnContext(ctx, "tiercache: cannot trim the feed's stream", "error", err)
	}
	c.trimFailed = err != nil
}

// oldestNeeded returns an id before which no group has an entry to read or to acknowledge.
// Deliveries are read before pending entries, so one that comes in between is not missed.
func (c *consumer) oldestNeeded(ctx context.Context) (string, error) {
	groups, err := c.Redis.XInfoGroups(ctx, c.Stream).Result()
	if err != nil || len(groups) == 0 {
		return start, err
	}
	var needed []string
	for _, group := range groups {
		needed = append(needed, group.LastDeliveredID)
		pending, err := c.Redis.XPending(ctx, c.Stream, group.Name).Result()
		if err != nil {
			return start, err
		}
		if pending.Count > 0 {
			previous, err := c.entryBefore(ctx, pending.Lower) // shows its reader that none was lost between the two
			if err != nil {
				return start, err
			}
			needed = append(needed, cmp.Or(previous, start))
		}
	}
	return slices.MinFunc(needed, compareIDs), nil
}
