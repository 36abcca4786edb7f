package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/message"
)

// MaxMessageSize is the largest message that a feed reads: 8 MiB.
const MaxMessageSize = message.MaxSize

// ErrUnreadable marks a message that no retry will help. Match it with errors.Is.
var ErrUnreadable = errors.New("feed: unreadable message")

var errNoRules = errors.New("feed: no rules: make the feed with New")

// Cache is what a feed needs of a cache. A *tier.Cache is one, unless it is derived.
//
// A feed that cannot tell which keys have changed clears the cache. One with NoLoader it keeps, and logs
// a warning; only a plain message or a TRUNCATE of the rule's table clears that. It knows such a cache
// as a *tier.Cache, or as a type that embeds one. Any other type counts as having a loader, and tells a feed
// neither its Redis nor its prefix.
type Cache[K comparable] interface {
	// Name is how plain messages refer to the cache.
	Name() string
	// Delete returns nil only once the keys are invalidated for every instance.
	Delete(ctx context.Context, keys ...K) error
	// Clear is Delete for every key.
	Clear(ctx context.Context) error
}

// Rule says what invalidates a cache. [Table], [Whole] and [Plain] make rules, and [New] checks them.
type Rule struct{ rule change.Rule }

// Table invalidates a key of cache whenever a row with that key is inserted, updated or deleted.
//
// table is "database.table", or "table" for that name in any database. There is one column for
// each field of a struct key, in order, or one for any other key. Names match in any letter case.
// Plain messages may name the cache too.
func Table[K comparable](cache Cache[K], table string, columns ...string) Rule {
	return Rule{change.TableRule[K](cache, table, columns)}
}

// Whole clears cache at any change to table. It suits a small table that is read as one value, such as a
// price list, or one whose rows do not name the keys.
func Whole[K comparable](cache Cache[K], table string) Rule {
	return Rule{change.WholeRule[K](cache, table)}
}

// Ignore skips an update that changes only these columns, which the cache's loader must not read. It needs
// the old row: where the log lacks that, the update invalidates, with one warning. Follow refuses a column
// that the table does not have.
func (r Rule) Ignore(columns ...string) Rule { return Rule{r.rule.Ignoring(columns)} }

// Plain lets plain messages name a cache that has no [Table] rule.
func Plain[K comparable](cache Cache[K]) Rule {
	return Rule{change.CacheRule[K](cache)}
}

// Feed is a list of rules. It is safe for concurrent use, and holds nothing that needs closing.
type Feed change.Rules

// New returns a feed with the given rules. A table or a cache may be in several.
//
// Rules are applied in this order. So where one cache's loader reads another, give the rule of the
// one that is read first.
func New(rules ...Rule) (*Feed, error) {
	inner := make([]change.Rule, len(rules))
	for i, r := range rules {
		inner[i] = r.rule
	}
	set, err := change.NewRules(inner)
	if err != nil {
		return nil, fmt.Errorf("feed: %w", err)
	}
	return (*Feed)(set), nil
}

// Sync returns once every commit made before the call has been invalidated on this instance, and
// everywhere for Strong caches. Call it after a commit that the next read must see. It works on any
// instance that runs postgres.Follow or binlog.Follow, active or standing by, and waits for that to start, so
// it also tells when the feed is ready.
//
// When ctx ends first, Redis is away, a Follow has ended or binlog.Follow reads a replica, its error matches
// tier.ErrDeferred: the write stands. On a feed that reads only a stream or a queue it is another error.
func (f *Feed) Sync(ctx context.Context) error {
	rules := (*change.Rules)(f)
	if !rules.Valid() {
		return errNoRules
	}
	if err := rules.Sync(ctx); err != nil {
		return fmt.Errorf("feed: %w", err)
	}
	return nil
}

// Apply invalidates what the messages name, with one call for each rule at most. A message is plain
// ({"cache":"players","keys":[7,8]}), Canal's flat JSON or Debezium's JSON. Order and repetition
// do no harm.
//
// After nil, acknowledge the messages. After [ErrUnreadable], acknowledge them too and report the
// error, which is about the first such message: all that could be read has been applied, and the
// caches that the rest may concern are cleared, unless they have NoLoader. Such clears are 2 s apart, so one
// may follow the call by that long, or come with Client.Close; if the process is killed first, a tier.Cache's old
// values expire within 5 s. After any other error, such as tier.ErrDeferred, try again.
func (f *Feed) Apply(ctx context.Context, messages ...[]byte) error {
	rules := (*change.Rules)(f)
	if !rules.Valid() {
		return errNoRules
	}
	monitor := rules.Monitor("queue", "")
	batch := monitor.NewBatch(nil)
	var unreadable error
	for i, data := range messages {
		if err := message.Read(batch, data); err != nil {
			monitor.Unreadable()
			if len(messages) > 1 {
				err = fmt.Errorf("number %d of %d: %w", i+1, len(messages), err)
			}
			unreadable = cmp.Or(unreadable, fmt.Errorf("%w: %w", ErrUnreadable, err))
		}
	}
	err := monitor.Unattended.Apply(ctx, batch)
	monitor.SetFollowing(err == nil)
	if err != nil {
		return fmt.Errorf("feed: %w", err)
	}
	return unreadable
}
