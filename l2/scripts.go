package l2

import (
	"embed"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

var (
	acquireScript    = assemble("acquire", "layout", "acquire_cold", "entry")
	renewScript      = assemble("renew", "layout", "entry")
	releaseScript    = assemble("release", "layout", "release_quiet", "entry")
	invalidateScript = assemble("invalidate", "layout", "publish")
	putScript        = assemble("put", "layout", "entry", "publish")
	registerScript   = assemble("register")
	deletedScript    = assemble("deleted", "retired")
	lockScript       = assemble("lock", "layout", "entry", "publish")
	recordScript     = assemble("record", "control", "retired", "publish")
	beatScript       = assemble("beat", "control")
	mendScript       = assemble("mend", "control")
	sizeScript       = assemble("size", "layout")
	tellScript       = assemble("tell")
	rosterScript     = assemble("roster")
	probeScript      = assemble("probe", "bitmap")
	buildScript      = assemble("build", "bitmap")
)

type script struct{ source, sha string }

// assemble puts a script after the parts that it uses. Its first line names it, for SLOWLOG. Merely
// defining entry.lua's functions costs Redis as much as a usual call, so short cuts come before it.
func assemble(name string, parts ...string) *script {
	var source strings.Builder
	source.WriteString("-- " + name + ": tiercache\n")
	for _, file := range append(append([]string{"common"}, parts...), name) {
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
	key      string       // whose master it goes to
	message  []byte       // that it publishes as a write
	trailer  []int64      // the numbers that the script appends to that, after the count
	compose  func() *call // makes the above when it is sent, if they were not known before
	deletion *deletion    // the keys that it is composed of, if it is shared
	trip     *trip
	failure  error // of the call or its trip, once it has been awaited
	size     int   // bytes of user data in args
	once     bool  // must never run twice
	verified bool  // returns an entry, so Redis must not have gone back in time
}

func command(name, key string, args ...any) *call {
	return &call{key: key, args: append([]any{name, key}, args...)}
}

func (s *script) call(keys []string, args ...any) *call {
	all := make([]any, 0, 3+len(keys)+len(args))
	all = append(all, "evalsha", s.sha, len(keys))
	for _, key := range keys {
		all = append(all, key)
	}
	return &call{script: s, key: keys[0], args: append(all, args...)}
}

// NoRetry keeps go-redis from sending the command again when its reply is lost.
func (c *call) NoRetry() bool { return c.once }

// reply is a script's array. A missing or mistyped element reads as zero.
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

func (r reply) text(i int) string { return element[string](r, i) }

func (r reply) list(i int) reply { return element[[]any](r, i) }

func element[T any](r reply, i int) (value T) {
	if i < len(r) {
		value, _ = r[i].(T)
	}
	return value
}
