package l2

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// permissionsScript has none of the common parts, whose commands may be among the refused.
var permissionsScript = newScript(luaFile("permissions"))

// Needs are commands that the Store and its scripts send, each with arguments of the right number.
type Needs [][]string

func (n Needs) on(key string, commands ...string) Needs {
	for _, command := range commands {
		n = append(n, strings.Fields(strings.Replace(command, "KEY", key, 1)))
	}
	return n
}

func (n Needs) scripted(key string, commands ...string) Needs {
	return n.on(key, commands...).on(key, "eval 0 1 KEY", "evalsha 0 1 KEY")
}

var sortedSet = []string{"zadd KEY 0 0", "zrem KEY 0", "zscore KEY 0", "zrangebyscore KEY 0 0", "zremrangebyscore KEY 0 0"}

// Needs are those of every instance, whatever its caches.
func (s *Store) Needs() Needs {
	n := s.entryNeeds(s.internalKey("history")).on(s.internalKey("history"), "exists KEY").
		scripted(s.ControlKey(), sortedSet...).on(s.ControlKey(), "zcount KEY 0 0").
		scripted(s.logKey(FirstLog), "xadd KEY 0 0 0", "xrange KEY 0 0", "xrevrange KEY 0 0", "del KEY").
		scripted(s.termKey(FirstLog), "get KEY", "getrange KEY 0 0", "set KEY 0", "del KEY", "pexpire KEY 0").
		scripted(s.membersKey(), "hget KEY 0", "hmget KEY 0", "hgetall KEY", "hset KEY 0 0", "hdel KEY 0", "del KEY", "pexpire KEY 0").
		scripted(s.internalKey("roster"), sortedSet...).on(s.internalKey("roster"), "exists KEY", "pexpire KEY 0", "pttl KEY").
		scripted(s.internalKey("caches"), "hget KEY 0", "hset KEY 0 0", "pexpire KEY 0").
		on(s.Channel(), "subscribe KEY", "publish KEY 0").on(s.Inbox(0), "subscribe KEY", "publish KEY 0").on("", "time")
	if s.Clustered() {
		return n.on("", "asking")
	}
	return n
}

// NeedsOf are the further ones of a cache.
func (s *Store) NeedsOf(cache string, filtered bool) Needs {
	n := s.entryNeeds(s.Key(cache, "0"))
	if filtered {
		n = n.scripted(s.bitmapKey(cache, 0), "getrange KEY 0 0", "setrange KEY 0 0", "getbit KEY 0", "setbit KEY 0 0",
			"exists KEY", "del KEY", "pttl KEY", "pexpire KEY 0")
	}
	return n
}

func (s *Store) entryNeeds(key string) Needs {
	n := Needs{}.scripted(key, "get KEY", "getrange KEY 0 0", "set KEY 0", "setrange KEY 0 0", "del KEY", "pexpire KEY 0")
	if !s.Clustered() {
		n = n.on(key, "mget KEY")
	}
	return n
}

// Names lists the commands as an ACL has them.
func (n Needs) Names() []string {
	names := make([]string, len(n))
	for i, command := range n {
		if names[i] = command[0]; names[i] == "cluster" {
			names[i] += "|" + command[1]
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Remedy says how to allow the commands.
func (s *Store) Remedy(n Needs) string {
	return fmt.Sprintf("rename none of these commands, and allow them: ACL SETUSER NAME ~%[1]s:* &%[1]s:* +%s", s.cfg.Prefix, strings.Join(n.Names(), " +"))
}

// RefusedBy asks one server which of the commands it would refuse.
func (n Needs) RefusedBy(ctx context.Context, server *redis.Client) (Needs, error) {
	places, err := server.Eval(ctx, permissionsScript.source, nil, n.args()...).Slice()
	return n.at(places), err
}

// CheckNeeds returns an error that matches ErrRefused if Redis says that it would refuse any of the
// commands. One that cannot tell is given the benefit of the doubt.
func (s *Store) CheckNeeds(ctx context.Context, n Needs) error {
	var places []any
	t, p := newTrip(), s.pipeTo(s.ControlKey())
	p.sendApart(t, func(ctx context.Context, _ *trip) error {
		places, _ = p.clientFor(t).Eval(ctx, permissionsScript.source, []string{s.ControlKey()}, n.args()...).Slice()
		return nil
	})
	if t.wait(ctx) != nil || len(places) == 0 {
		return nil
	}
	refused := n.at(places)
	return fmt.Errorf("%w: on the prefix's keys and channels it does not allow %s: %s", ErrRefused, strings.ToUpper(strings.Join(refused.Names(), " ")), s.Remedy(refused))
}

func (n Needs) args() (args []any) {
	for _, command := range n {
		args = append(args, len(command))
		for _, word := range command {
			args = append(args, word)
		}
	}
	return args
}

func (n Needs) at(places []any) (picked Needs) {
	for i, command := range n {
		if slices.Contains(places, any(int64(i))) {
			picked = append(picked, command)
		}
	}
	return picked
}
