package testenv

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Command is one request that crossed a Link.
type Command struct {
	// Name is in upper case, such as "MGET".
	Name string
	// Args is the whole request, with the name first.
	Args []string
	// Script is NAME for an EVAL or EVALSHA whose source begins "-- NAME:".
	Script string
	// Addr is the server it was meant for.
	Addr string

	endpoint  *Endpoint
	source    string     // of the script, if known
	handshake [][]string // what chose its connection's user and database
	roundTrip uint64
}

// knownScript has its name found once, since a regexp is dear under the race detector.
type knownScript struct{ source, name string }

var (
	knownScripts sync.Map // by SHA-1
	scriptName   = regexp.MustCompile(`^\s*-- ?([\w.-]+):`)
)

// RegisterScripts makes the scripts' EVALSHA calls recognisable. It is needed
// only for scripts that reached Redis by no Link of this process.
func RegisterScripts(sources ...string) {
	for _, source := range sources {
		register(source)
	}
}

func register(source string) knownScript {
	script := knownScript{source: source}
	if m := scriptName.FindStringSubmatch(source); m != nil {
		script.name = m[1]
	}
	knownScripts.Store(redis.NewScript(source).Hash(), script)
	return script
}

func parseCommand(args []string) Command {
	c := Command{Name: strings.ToUpper(args[0]), Args: args}
	if len(args) < 3 {
		return c
	}
	var script knownScript
	switch c.Name {
	case "SCRIPT":
		if strings.EqualFold(args[1], "LOAD") {
			RegisterScripts(args[2])
		}
	case "EVAL", "EVAL_RO":
		script = register(args[1])
	case "EVALSHA", "EVALSHA_RO":
		if known, ok := knownScripts.Load(args[1]); ok {
			script = known.(knownScript)
		}
	}
	c.source, c.Script = script.source, script.name
	return c
}

// Keys returns a script's KEYS, the keys of a common multi-key command, and
// otherwise the first argument.
func (c Command) Keys() []string {
	switch {
	case strings.HasPrefix(c.Name, "EVAL") && len(c.Args) >= 3:
		n, _ := strconv.Atoi(c.Args[2])
		return c.Args[3:min(3+max(n, 0), len(c.Args))]
	case slices.Contains([]string{"MGET", "DEL", "UNLINK", "EXISTS", "TOUCH"}, c.Name):
		return c.Args[1:]
	}
	return c.Args[1:min(2, len(c.Args))]
}

// selfContained turns EVALSHA into EVAL, since nobody is left to answer a
// NOSCRIPT when a request arrives late.
func (c Command) selfContained() []string {
	if c.source == "" {
		return c.Args
	}
	return append([]string{strings.Replace(c.Name, "SHA", "", 1), c.source}, c.Args[2:]...)
}

// Replay sends the command to its server once more, past every fault, as a
// delayed duplicate would arrive. It returns the reply.
func (c Command) Replay(ctx context.Context) (any, error) {
	client := redis.NewClient(&redis.Options{Addr: c.Addr, Dialer: c.endpoint.dial, MaxRetries: -1, PoolSize: 1})
	defer func() { _ = client.Close() }()
	for _, args := range c.handshake {
		if err := send(ctx, client, args).Err(); err != nil {
			return nil, err
		}
	}
	return send(ctx, client, c.selfContained()).Result()
}

func send(ctx context.Context, client *redis.Client, args []string) *redis.Cmd {
	boxed := make([]any, len(args))
	for i, arg := range args {
		boxed[i] = arg
	}
	return client.Do(ctx, boxed...)
}

// Match picks commands. Where several are given, all must hold. It runs under
// the Link's lock, so it must not block or call the Link.
type Match func(Command) bool

// Named matches a command with one of the names, in any letter case.
func Named(names ...string) Match {
	return func(c Command) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, c.Name) })
	}
}

// Script matches an EVAL or EVALSHA of one of the named scripts.
func Script(names ...string) Match {
	return func(c Command) bool { return slices.Contains(names, c.Script) }
}

// Key matches a command that has this Redis key.
func Key(key string) Match {
	return func(c Command) bool { return slices.Contains(c.Keys(), key) }
}

// KeyPrefix matches a command that has a Redis key beginning with prefix.
func KeyPrefix(prefix string) Match {
	return func(c Command) bool {
		return slices.ContainsFunc(c.Keys(), func(key string) bool { return strings.HasPrefix(key, prefix) })
	}
}

// To matches a command meant for the server at addr.
func To(addr string) Match {
	return func(c Command) bool { return c.Addr == addr }
}

// Not matches what m does not.
func Not(m Match) Match {
	return func(c Command) bool { return !m(c) }
}

func matchesAll(matches []Match, c Command) bool {
	return !slices.ContainsFunc(matches, func(m Match) bool { return !m(c) })
}
