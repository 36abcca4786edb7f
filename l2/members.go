package l2

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/tiercache/tiercache/invalidation"
)

// MemberTerm is how long after sending a renewal an instance counts as a member. lua/members.lua has it too.
const MemberTerm = 2 * time.Second

// Settings are those of a cache that concern other instances.
type Settings struct {
	Cache                        string
	Normalized, Strong, Filtered bool
	ReplicaLag                   time.Duration
}

const settingsLine = "%s %t %t %t %d\n"

// Renewal is what a member says of itself.
type Renewal struct {
	Caches    []Settings
	Applied   int64         // the version of the fleet's settings that its writes follow
	Idle      bool          // its outbox is empty
	SteadyFor time.Duration // for so long all masters have answered it; negative if some do not
	Waits     bool          // for the others to apply its settings
}

// Members is what a renewal learns.
type Members struct {
	Version int64
	Applied int64 // every member follows this version at least
	Young   bool  // Redis has just come back, and may lack members

	// These are given only if the renewal had applied another version.
	Settings   map[Settings]Time // to when they were added beside others of the same cache, or 0
	StaleSince map[string]Time   // by cache: what was loaded before then may have missed an invalidation
}

// membersKey is in the control record's slot, so that a heartbeat needs one master.
func (t *transport) membersKey() string {
	return t.internalKey("members:{" + t.internalKey("control") + "}")
}

func (s *Store) renewal(r *Renewal) *call {
	var lines strings.Builder
	for _, c := range r.Caches {
		fmt.Fprintf(&lines, settingsLine, c.Cache, c.Normalized, c.Strong, c.Filtered, c.ReplicaLag.Microseconds())
	}
	return membersScript.call([]string{s.membersKey()}, "renew", hex(s.cfg.Self), r.Applied, r.Idle, hex(xxh3.HashString(lines.String())),
		lines.String(), r.SteadyFor.Microseconds(), r.Waits, s.channel, s.notice(invalidation.MembersNotice))
}

func (s *Store) notice(name string) []byte {
	return (&invalidation.Message{Kind: invalidation.Wake, Origin: s.cfg.Self, Cache: name}).Encode()
}

func (s *Store) membersOf(r reply) Members {
	s.members.Store(r.int(2))
	m := Members{Version: r.int(0), Applied: r.int(1), Young: r.int(3) == 1}
	if r.text(4) == "" {
		return m
	}
	m.Settings, m.StaleSince = map[Settings]Time{}, map[string]Time{}
	for line := range strings.Lines(r.text(4)) {
		number, line, _ := strings.Cut(line, " ")
		since, c := Time(reply{number}.number(0)), Settings{}
		if cache, stale := strings.CutSuffix(line, " stale\n"); stale {
			m.StaleSince[cache] = since
		} else if _, err := fmt.Sscanf(line, settingsLine, &c.Cache, &c.Normalized, &c.Strong, &c.Filtered, &c.ReplicaLag); err == nil {
			c.ReplicaLag *= time.Microsecond
			m.Settings[c] = since
		}
	}
	return m
}

// Leave gives up this instance's membership, which says that it owes nothing.
func (s *Store) Leave(ctx context.Context) error { return s.Dismiss(ctx, hex(s.cfg.Self)) }

// Dismiss does that for members as a Left entry names them. It is logged, since one that Redis brought back would lapse.
func (s *Store) Dismiss(ctx context.Context, members ...string) error {
	calls := make([]*call, len(members))
	for i, id := range members {
		calls[i] = membersScript.call([]string{s.membersKey()}, "leave", id)
		calls[i].logs(&invalidation.Write{Action: invalidation.Left, Texts: []string{id}})
	}
	return s.do(ctx, calls...)
}

// ExpireHistory gives an end to what the last release kept on a server that is no Cluster, once none of its instances is left.
func (s *Store) ExpireHistory(ctx context.Context) {
	if members := s.members.Load(); !s.Clustered() && members > 0 {
		_ = s.do(ctx, historyScript.call([]string{s.internalKey("history")}, s.channel, s.notice(""), members)) // it is tried again
	}
}
