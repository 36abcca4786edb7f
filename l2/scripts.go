package l2

import (
	"context"
	"embed"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation"
)

//go:embed lua/*.lua
var luaFiles embed.FS

var (
	acquireScript    = &partScript{script: assemble("common", "layout", "acquire"), arity: 1, reads: true}
	renewScript      = assemble("common", "layout", "entry", "renew")
	releaseScript    = &partScript{script: assemble("release_plain", "common", "layout", "release"), arity: 3}
	invalidateScript = assemble("invalidate_plain", "common", "layout", "invalidate_marked", "invalidate")
	putScript        = assemble("common", "layout", "entry", "put")
	lockScript       = assemble("common", "layout", "entry", "lock")
	markScript       = assemble("common", "layout", "entry", "mark")
	sizeScript       = assemble("common", "layout", "size")
	registerScript   = assemble("common", "register")
	deletedScript    = assemble("common", "retired", "deleted")
	recordScript     = assemble("common", "control", "retired", "record")
	beatScript       = assemble("common", "control", "beat")
	restoreScript    = assemble("common", "control", "restore")
	logScript        = assemble("common", "log")
	membersScript    = assemble("common", "members")
	historyScript    = assemble("common", "history")
	rosterScript     = assemble("common", "roster")
	tellScript       = assemble("tell")
	probeScript      = assemble("common", "bitmap", "probe")
	buildScript      = assemble("common", "bitmap", "build")
)

type script struct {
	source string
	sha    any // a string, made an argument once
}

// assemble puts the last file after the parts that it uses. Its first line names it, for SLOWLOG. Merely
// defining entry.lua's functions costs Redis as much as a usual call, so short cuts come before it.
func assemble(files ...string) *script {
	var source strings.Builder
	source.WriteString("-- " + files[len(files)-1] + ": tiercache\n")
	for _, file := range files {
		source.WriteString(strings.Replace(luaFile(file), "-- include entry.lua\n", luaFile("entry"), 1))
	}
	return newScript(source.String())
}

func newScript(source string) *script {
	return &script{source: source, sha: redis.NewScript(source).Hash()}
}

func luaFile(name string) string {
	text, err := luaFiles.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err) // the files are compiled in
	}
	return string(text)
}

// call is one command of a round trip.
type call struct {
	*redis.Cmd
	script   *script // nil for a plain command
	args     []any
	key      string   // whose master it goes to
	composer composer // if the above are not known until it is sent
	trip     *trip
	carrier  *trip // the one that has last sent it
	failure  error // of the call or its trip, once it has been awaited
	size     int   // bytes of user data in args, and those likely in its reply

	lane      lane // unless its context is Keeping
	once      bool // must never run twice
	reads     bool // may return entries
	unchecked bool // has run, and no look for the log's marks will vouch for its reply
	pinned    bool // is about a log, so it follows no redirection
	asking    bool // follows an ASK
	ran       bool // only its write is left to log

	write  *invalidation.Write // to be logged
	onSent []func()            // see Release.Sent
}

// needsMarks is true of a call whose trip must end by looking for the log's marks.
func (c *call) needsMarks() bool { return c.reads && !c.unchecked }

// logs makes c a write.
func (c *call) logs(w *invalidation.Write) { c.write, c.lane = w, writing }

func command(name, key string, args ...any) *call {
	return &call{key: key, args: append(append(make([]any, 0, 2+len(args)), name, key), args...)}
}

func (s *script) call(keys []string, args ...any) *call {
	all := make([]any, 0, 3+len(keys)+len(args))
	all = append(all, "evalsha", s.sha, len(keys))
	for _, key := range keys {
		all = append(all, key)
	}
	return &call{script: s, key: keys[0], args: append(all, args...)}
}

func (c *call) command(ctx context.Context, withSource bool) *redis.Cmd {
	if c.script == nil {
		return redis.NewCmd(ctx, c.args...)
	}
	args := c.args
	if withSource {
		args = append([]any{"eval", c.script.source}, args[2:]...)
	}
	cmd := redis.NewCmd(ctx, args...)
	cmd.SetFirstKeyPos(3)
	return cmd
}

// NoRetry keeps go-redis from sending the command again when its reply is lost.
func (c *call) NoRetry() bool { return c.once }

// composer gives a call its script, arguments and write when it is sent.
type composer interface{ compose(*transport) *call }

type composeFunc func() *call

func (f composeFunc) compose(*transport) *call { return f() }

// reply is a script's array. A missing or mistyped element reads as zero. Usual cases return no array, since
// Redis takes a buffer and a slower system call for one whose length it does not know at first.
type reply []any

func (c *call) reply() reply {
	values, _ := c.Val().([]any)
	return values
}

func (r reply) int(i int) int64 {
	if i >= len(r) {
		return 0
	}
	if text, ok := r[i].(string); ok {
		score, _ := strconv.ParseFloat(text, 64)
		return int64(score)
	}
	n, _ := r[i].(int64)
	return n
}

// number reads digits.
func (r reply) number(i int) int64 { return numberOf(r.text(i)) }

func numberOf(digits string) int64 {
	n, _ := strconv.ParseInt(digits, 10, 64)
	return n
}

// mark reads a number and the token after it.
func (r reply) mark(i int) invalidation.Mark {
	return invalidation.Mark{Number: r.number(i), Token: invalidation.TokenOf(r.text(i + 1))}
}

func (r reply) text(i int) string { return element[string](r, i) }

func (r reply) list(i int) reply { return element[[]any](r, i) }

func element[T any](r reply, i int) (value T) {
	if i < len(r) {
		value, _ = r[i].(T)
	}
	return value
}
