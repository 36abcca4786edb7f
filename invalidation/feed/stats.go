package feed

import (
	"time"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// Stats describes one origin of a feed's changes, on this instance. The counts run from [New].
type Stats struct {
	// Kind is "binlog", "postgres", "stream", or "queue" for [Feed.Apply].
	Kind string
	// Origin is the database's address or the stream's key. A queue has none.
	Origin string

	// Following is true while changes get through. It is false on a follower that stands by, so a
	// feed is dead when it is false on every instance. For a queue it tells how the last Apply went.
	Following bool
	// Lag is how old the last changes were when they were invalidated, or how old those that wait are
	// now, by the origin's timestamps; or for how long the database's log has been ahead of what it has sent.
	// It is zero after 30 s without a change.
	Lag time.Duration

	Rows       uint64 // changed rows of the rules' tables, and keys of plain messages
	Clears     uint64 // calls that cleared a whole cache
	Unreadable uint64 // messages and logged rows that could not be read in full
}

// Stats describes each origin that the feed has been run on, also those that have ended.
func (f *Feed) Stats() []Stats {
	rules := (*change.Rules)(f)
	if !rules.Valid() {
		return nil
	}
	var all []Stats
	for _, s := range rules.Stats() {
		all = append(all, Stats(s))
	}
	return all
}
