package stream

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/message"
)

const (
	setAsideEntries = 1000
	setAsideBytes   = 16 << 10
)

// reject is an unreadable entry.
type reject struct {
	id, body string
	reason   error
}

// apply invalidates what the entries name, and clears for a gap.
func (c *consumer) apply(ctx context.Context, entries []redis.XMessage) error {
	batch := c.monitor.NewBatch(c.Logger)
	var read []string
	var rejects []reject
	for _, entry := range entries {
		batch.MadeAt(addedAt(entry))
		body, err := bodyOf(entry)
		if err == nil {
			err = message.Read(batch, []byte(body))
		} else {
			batch.DoubtAll(change.Unread)
		}
		if err != nil {
			rejects = append(rejects, reject{entry.ID, body, err})
		} else {
			read = append(read, entry.ID)
		}
	}
	if c.gap != (gap{}) {
		batch.DoubtAll(c.gap.doubt)
	}
	if err := c.pacer.Apply(ctx, batch); err != nil {
		return err
	}
	if c.gap != (gap{}) {
		c.warnOfGap(ctx, c.gap.reason)
	}
	c.gap = gap{}
	for _, id := range append(read, c.setAside(ctx, rejects)...) {
		c.done[id] = struct{}{}
	}
	return nil
}

// acknowledge lets go of the entries that have been applied, unless a clear is still owed for one.
func (c *consumer) acknowledge(ctx context.Context) error {
	if _, owes := c.pacer.Owes(); owes || len(c.done) == 0 {
		return nil
	}
	if err := c.Redis.XAck(ctx, c.Stream, c.group.name, slices.Collect(maps.Keys(c.done))...).Err(); err != nil {
		return err
	}
	clear(c.done)
	return nil
}

// addedAt reads the time in an entry's id. It is zero for an id that the producer counted out itself.
func addedAt(entry redis.XMessage) time.Time {
	const year2001 = 1e12
	if millis := parseID(entry.ID)[0]; millis >= year2001 {
		return time.UnixMilli(int64(millis))
	}
	return time.Time{}
}

// bodyOf finds the message in an entry. Debezium Server names the only field after the record's
// key, or writes the fields "key" and "value".
func bodyOf(entry redis.XMessage) (string, error) {
	names := slices.Sorted(maps.Keys(entry.Values))
	name := "value"
	if len(names) == 1 {
		name = names[0]
	}
	if body, ok := entry.Values[name].(string); ok {
		return body, nil
	}
	return fmt.Sprint(entry.Values), fmt.Errorf(`the entry has %d fields: put the JSON message in its only field, or in "value"`, len(names))
}

// setAside returns the ids of the rejects that it stored. The others stay pending, to be claimed
// again later, and hold up nothing.
func (c *consumer) setAside(ctx context.Context, rejects []reject) (stored []string) {
	if len(rejects) == 0 {
		return nil
	}
	pipe := c.Redis.Pipeline()
	added := make([]*redis.StringCmd, len(rejects))
	for i, r := range rejects {
		added[i] = pipe.XAdd(ctx, &redis.XAddArgs{Stream: c.SetAside, MaxLen: setAsideEntries, Values: []string{
			"reason", r.reason.Error(), "stream", c.Stream, "id", r.id, "message", r.body[:min(len(r.body), setAsideBytes)],
		}})
	}
	_, err := pipe.Exec(ctx)
	for i, r := range rejects {
		c.monitor.Unreadable()
		if added[i].Val() != "" {
			stored = append(stored, r.id)
		}
	}
	// The batch has warned of the rows whose key it could not read.
	news := slices.IndexFunc(rejects, func(r reject) bool { return err != nil || !change.IsUnreadKey(r.reason) })
	if now := time.Now(); news >= 0 && now.After(c.warnAt) {
		c.warnAt = now.Add(time.Minute)
		log := c.Logger.With("id", rejects[news].id, "reason", rejects[news].reason, "set_aside", c.SetAside)
		if err != nil {
			log = log.With("not_set_aside", err)
		}
		log.WarnContext(ctx, "tiercache: unreadable message (logged once a minute at most)")
	}
	return stored
}
