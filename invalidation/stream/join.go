package stream

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// cursor is a place in the stream.
type cursor struct {
	id      string
	entries int64 // were ever added up to there, at least
}

// former is a group that has applied its rules to all up to its cursor.
type former struct {
	rules change.Outlines
	// unrecorded says that it vouches for no rule: its own are unknown, and another fleet may have taken half of its messages.
	unrecorded bool
	cursor
}

// join makes the group. It begins where former groups stand, and clears the caches of the rules that none of them had.
// The clear comes first, since a group that exists is trusted by whoever comes next.
func (c *consumer) join(ctx context.Context) error {
	stream, groups, err := c.survey(ctx)
	if err != nil || slices.ContainsFunc(groups, func(g redis.XInfoGroup) bool { return g.Name == c.group.name }) {
		return err
	}
	from := cursor{start, stream.removed}
	var served change.Outlines
	if c.group.alone { // what its caches load from now on is newer than any entry
		from = cursor{stream.last, stream.added}
	} else if formers, err := c.formers(ctx, stream, groups); err != nil {
		return err
	} else if inherited, rules := c.inherit(formers); inherited.id != "" {
		from, served = inherited, rules
	}
	batch := c.monitor.NewBatch(c.Logger)
	batch.DoubtRules(c.unserved(served), change.Gap)
	if err := batch.Apply(ctx); err != nil {
		return err
	}
	if stream.added == 0 && served == nil { // no count would show a stream that came and went meanwhile
		c.gap = gap{change.Gap, "the stream is new, or was deleted or evicted"}
	} else if served == nil {
		c.warnOfGap(ctx, "the group is new")
	}
	err = c.Redis.Do(ctx, "XGROUP", "CREATE", c.Stream, c.group.name, from.id, "MKSTREAM", "ENTRIESREAD", from.entries).Err()
	if redis.HasErrorPrefix(err, "BUSYGROUP") {
		return nil
	}
	return err
}

// formers returns the family's other groups or, if it has none, the one called just Group. That is of a release
// which recorded no rules. A consumer that has lost its own group
// cannot trust it, since it may be another fleet's.
func (c *consumer) formers(ctx context.Context, stream extent, groups []redis.XInfoGroup) (found []former, err error) {
	hasRelative := slices.ContainsFunc(groups, func(g redis.XInfoGroup) bool { return c.group.isRelative(g.Name) })
	for _, g := range groups {
		var f former
		switch {
		case c.group.isRelative(g.Name):
			f.rules, err = c.rulesOf(ctx, g.Name)
		case g.Name == c.Group && !hasRelative && !c.wasMember:
			f.unrecorded = true
		default:
			continue
		}
		if err == nil {
			f.cursor, err = c.applied(ctx, stream, g)
		}
		if err != nil {
			return nil, err
		}
		found = append(found, f)
	}
	return found, nil
}

// applied returns the place up to which a group has acknowledged everything.
func (c *consumer) applied(ctx context.Context, stream extent, g redis.XInfoGroup) (cursor, error) {
	pending, err := c.Redis.XPending(ctx, c.Stream, g.Name).Result()
	switch {
	case err != nil:
		return cursor{}, err
	case pending.Count == 0 || compareIDs(pending.Lower, g.LastDeliveredID) > 0:
		return cursor{g.LastDeliveredID, g.EntriesRead}, nil
	case stream.hasPassed(justBefore(pending.Lower)): // its reader may have ended with a clear in hand
		return cursor{id: justBefore(pending.Lower)}, nil
	}
	return cursor{justBefore(pending.Lower), stream.removed}, nil
}

// inherit returns the latest place from which no rule that was served misses a message, and the rules served up to it.
func (c *consumer) inherit(formers []former) (from cursor, served change.Outlines) {
	slices.SortFunc(formers, func(a, b former) int { return compareIDs(b.id, a.id) })
	unserved := len(c.unserved(nil))
	for _, f := range formers {
		with := slices.Concat(served, f.rules)
		if left := len(c.unserved(with)); left < unserved || f.unrecorded {
			from, served, unserved = f.cursor, with, left
		}
	}
	return from, served
}

// unserved returns the rules whose work the former ones have not done.
func (c *consumer) unserved(former change.Outlines) []change.Rule {
	return slices.Concat(c.rules.Unserved(c.Prefix, former), c.rules.UnservedPlain(c.Prefix, former))
}
