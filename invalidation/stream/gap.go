package stream

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

// Redis trims entries whether or not they have been read, and a group then skips them in silence. Entries go from the
// head, so none is lost while one that was delivered remains. Otherwise counts decide: more removed than delivered.

// gap is how messages may have been lost.
type gap struct {
	doubt  change.Doubt
	reason string
}

var (
	trimmedUnread  = gap{change.Unread, "entries were trimmed before they were read: let the producer keep more, or use Options.Trim"}
	trimmedPending = gap{change.Unread, "entries were trimmed before they were applied: let the producer keep more, or use Options.Trim"}
)

// extent is what the stream holds.
type extent struct {
	first          string // the oldest entry's id; empty if there is none
	last           string // the latest id ever given
	added, removed int64
}

// hasPassed reports whether every entry up to id has been removed.
func (e extent) hasPassed(id string) bool { return e.first == "" || compareIDs(e.first, id) > 0 }

func (c *consumer) extent(ctx context.Context) (extent, error) {
	info, err := c.Redis.XInfoStream(ctx, c.Stream).Result()
	if redis.HasErrorPrefix(err, "no such key") {
		return extent{last: start}, nil
	}
	if err != nil {
		return extent{}, err
	}
	return extent{info.FirstEntry.ID, info.LastGeneratedID, info.EntriesAdded, info.EntriesAdded - info.Length}, nil
}

// survey asks for the groups second, so that what they read in between is not taken for lost.
func (c *consumer) survey(ctx context.Context) (extent, []redis.XInfoGroup, error) {
	stream, err := c.extent(ctx)
	if err != nil {
		return stream, nil, err
	}
	groups, err := c.Redis.XInfoGroups(ctx, c.Stream).Result()
	if redis.HasErrorPrefix(err, "no such key") {
		return extent{last: start}, nil, nil
	}
	return stream, groups, err
}

// checkCursor looks for entries that were lost ahead of the group.
func (c *consumer) checkCursor(ctx context.Context, stream extent, groups []redis.XInfoGroup) {
	own := slices.IndexFunc(groups, func(g redis.XInfoGroup) bool { return g.Name == c.group.name })
	if own < 0 {
		return // the next command finds it gone
	}
	at, read := groups[own].LastDeliveredID, groups[own].EntriesRead
	_, owes := c.pacer.Owes()
	switch {
	case at == stream.last:
		if c.accounted = stream.added; read != stream.added {
			c.recount(ctx, at)
		}
	case !stream.hasPassed(at) || read >= stream.removed:
		c.accounted = max(read, stream.removed)
	case c.accounted != stream.removed:
		c.gap, c.accounted = trimmedUnread, stream.removed
	case !owes:
		c.recount(ctx, at)
	}
}

// recount corrects the group's count of entries read, which Redis 7.0 leaves short after a gap or a failover, so that
// nobody clears for the same entries again. What another member has read meanwhile is delivered twice. A failure
// costs only such a clear.
func (c *consumer) recount(ctx context.Context, at string) {
	c.Redis.Do(ctx, "XGROUP", "SETID", c.Stream, c.group.name, at, "ENTRIESREAD", c.accounted)
}

// checkRead looks for entries that were lost just before these.
func (c *consumer) checkRead(ctx context.Context, entries []redis.XMessage) error {
	previous, err := c.entryBefore(ctx, entries[0].ID)
	if err != nil {
		return err
	}
	before := c.accounted
	if c.accounted += int64(len(entries)); previous != "" {
		return nil
	}
	stream, err := c.extent(ctx)
	if err == nil && stream.removed > before {
		c.gap, c.accounted = trimmedUnread, stream.removed
		for _, entry := range entries {
			if !stream.hasPassed(entry.ID) {
				c.accounted++
			}
		}
	}
	return err
}

// entryBefore returns the id of the entry before another, or "" if the stream has none.
func (c *consumer) entryBefore(ctx context.Context, id string) (string, error) {
	found, err := c.Redis.XRevRangeN(ctx, c.Stream, justBefore(id), "-", 1).Result()
	if err != nil || len(found) == 0 {
		return "", err
	}
	return found[0].ID, nil
}

// clearAhead comes before a command that removes the evidence of lost messages, since c.gap ends with
// the process. The clear for c.gap still follows, for what is lost between the two.
func (c *consumer) clearAhead(ctx context.Context) error {
	batch := c.monitor.NewBatch(c.Logger)
	batch.DoubtAll(c.gap.doubt)
	for {
		err := c.pacer.Apply(ctx, batch)
		from, owes := c.pacer.Owes()
		if err != nil || !owes {
			return err
		}
		if !retry.Sleep(ctx, time.Until(from)) {
			return ctx.Err()
		}
	}
}

func (c *consumer) warnOfGap(ctx context.Context, reason string) {
	if time.Since(c.gapWarnings[reason]) >= time.Minute {
		c.gapWarnings[reason] = time.Now()
		c.Logger.WarnContext(ctx, "tiercache: feed clears its caches that have a loader, because messages may be missing (logged once a minute at most)",
			"reason", reason)
	}
}

// oldestPendingIsGone reports whether the stream has been trimmed past a message that is not acknowledged.
// A failure counts as no, since an ACL may forbid these commands and the claim still finds the loss.
func (c *consumer) oldestPendingIsGone(ctx context.Context) bool {
	pending, err := c.Redis.XPending(ctx, c.Stream, c.group.name).Result()
	if err != nil || pending.Count == 0 {
		return false
	}
	id := pending.Lower
	if found, err := c.Redis.XRange(ctx, c.Stream, id, id).Result(); err != nil || len(found) > 0 {
		return false
	}
	// Another consumer may have acknowledged it, and then trimmed it.
	still, err := c.Redis.XPendingExt(ctx, &redis.XPendingExtArgs{Stream: c.Stream, Group: c.group.name, Start: id, End: id, Count: 1}).Result()
	return err == nil && len(still) > 0
}
