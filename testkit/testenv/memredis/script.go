package memredis

import (
	"bytes"
	"strconv"
	"strings"
	"sync"

	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	lua "github.com/yuin/gopher-lua"
)

// interpreter runs scripts in one Lua state, as Redis does. miniredis builds a state for each call,
// which is nearly all that the call costs.
type interpreter struct {
	state   *lua.LState
	on      *master // where the script is running
	wrote   bool
	failure string // of the last redis.call that failed
}

// compiled has each script's *lua.FunctionProto by its SHA-1. All states share it: a spec is short beside a compilation.
var compiled sync.Map

// No script reads the table arg, which each call with varargs would build.
func init() { lua.CompatVarArg = false }

func newInterpreter() *interpreter {
	in := &interpreter{state: lua.NewState()}
	hastenStrings(in.state)
	in.state.SetGlobal("redis", in.state.SetFuncs(in.state.NewTable(), map[string]lua.LGFunction{
		"pcall": in.call,
		"call": func(l *lua.LState) int {
			in.call(l)
			if reply, ok := l.Get(-1).(*lua.LTable); ok && reply.RawGetString("err") != lua.LNil {
				in.failure = reply.RawGetString("err").String()
				l.RaiseError("%s", in.failure)
			}
			return 1
		},
	}))
	return in
}

func (m *master) eval(client *server.Peer, name string, args []string) {
	sha := args[0]
	if name == "EVAL" {
		sha = redis.NewScript(args[0]).Hash()
		m.sources[sha] = args[0]
	}
	if m.sources[sha] == "" {
		client.WriteError("NOSCRIPT No matching script. Please use EVAL.")
		return
	}
	keys := keysOf(name, args)
	result, err := m.scripts.run(m, sha, keys, args[2+len(keys):])
	switch failure := m.scripts.failure; {
	case err == nil:
		writeResult(client, result)
	case failure != "" && strings.Contains(err.Error(), failure): // it keeps its code, such as OOM
		client.WriteError(failure + " script: " + sha)
	default:
		client.WriteError("ERR " + err.Error())
	}
}

func (in *interpreter) run(m *master, sha string, keys, args []string) (result lua.LValue, err error) {
	l := in.state
	script, known := compiled.Load(sha)
	if !known {
		function, err := l.LoadString(m.sources[sha])
		if err != nil {
			return nil, err
		}
		script, _ = compiled.LoadOrStore(sha, function.Proto)
	}
	in.on, in.wrote = m, false
	l.SetGlobal("KEYS", in.list(keys))
	l.SetGlobal("ARGV", in.list(args))
	defer l.SetTop(0)
	err = l.CallByParam(lua.P{Fn: l.NewFunctionFromProto(script.(*lua.FunctionProto)), NRet: 1, Protect: true})
	return l.Get(-1), err
}

func (in *interpreter) list(texts []string) *lua.LTable {
	t := in.state.CreateTable(len(texts), 0)
	for _, text := range texts {
		t.Append(lua.LString(text))
	}
	return t
}

// call is redis.pcall.
func (in *interpreter) call(l *lua.LState) int {
	args := make([]string, l.GetTop())
	for i := range args {
		if n, isNumber := l.Get(i + 1).(lua.LNumber); isNumber {
			args[i] = strconv.FormatFloat(float64(n), 'g', 17, 64)
		} else {
			args[i] = l.CheckString(i + 1)
		}
	}
	name, reply := strings.ToUpper(args[0]), []byte("-ERR Script attempted to access a non local key in a cluster node\r\n")
	switch {
	case in.on.full && allocates(name) && !in.wrote:
		reply = []byte("-" + outOfMemory + "\r\n")
	case in.on.redirect(keysOf(name, args[1:]), true) == "":
		reply, in.wrote = in.on.run(name, args[1:]), in.wrote || writes(name)
	}
	value, _ := in.parse(reply)
	l.Push(value)
	return 1
}

// parse turns a RESP2 reply into what a script gets.
func (in *interpreter) parse(reply []byte) (value lua.LValue, rest []byte) {
	line, rest, _ := bytes.Cut(reply[1:], []byte("\r\n"))
	if reply[0] == '+' || reply[0] == '-' {
		status := "ok"
		if reply[0] == '-' {
			status = "err"
		}
		t := in.state.CreateTable(0, 1)
		t.RawSetString(status, lua.LString(line))
		return t, rest
	}
	switch n, _ := strconv.Atoi(string(line)); {
	case reply[0] == ':':
		return lua.LNumber(n), rest
	case n < 0:
		return lua.LFalse, rest
	case reply[0] == '$':
		return lua.LString(rest[:n]), rest[n+2:]
	default:
		t := in.state.CreateTable(n, 0)
		for range n {
			value, rest = in.parse(rest)
			t.Append(value)
		}
		return t, rest
	}
}

func writeResult(client *server.Peer, result lua.LValue) {
	switch v := result.(type) {
	case lua.LNumber:
		client.WriteInt(int(v))
	case lua.LString:
		client.WriteBulk(string(v))
	case *lua.LTable:
		if failure := v.RawGetString("err"); failure != lua.LNil {
			client.WriteError(failure.String())
			return
		}
		client.WriteLen(v.Len())
		for i := range v.Len() {
			writeResult(client, v.RawGetInt(i+1))
		}
	default:
		client.WriteNull()
	}
}
