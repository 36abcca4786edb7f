package memredis

import (
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// gopher-lua compiles a pattern at each use and formats through fmt, which is a quarter of a heartbeat's cost.

func hastenStrings(l *lua.LState) {
	library, _ := l.GetGlobal("string").(*lua.LTable)
	for name, wrap := range map[string]func(lua.LGFunction) lua.LGFunction{"format": formatWhole, "find": findDigits, "match": remember} {
		slow, _ := library.RawGetString(name).(*lua.LFunction)
		library.RawSetString(name, l.NewFunction(wrap(slow.GFunction)))
	}
}

func formatWhole(format lua.LGFunction) lua.LGFunction {
	widths := map[string][]int{"%.0f": {1}, "%013.0f": {13}, "%08d%08d": {8, 8}}
	return func(l *lua.LState) int {
		var text string
		for i, width := range widths[l.CheckString(1)] {
			n, isNumber := l.Get(2 + i).(lua.LNumber)
			if !isNumber || n < 0 || n != lua.LNumber(int64(n)) {
				return format(l)
			}
			digits := strconv.FormatInt(int64(n), 10)
			text += strings.Repeat("0", max(width-len(digits), 0)) + digits
		}
		if text == "" {
			return format(l)
		}
		l.Push(lua.LString(text))
		return 1
	}
}

func findDigits(find lua.LGFunction) lua.LGFunction {
	find = remember(find)
	return func(l *lua.LState) int {
		text := l.CheckString(1)
		if l.GetTop() != 2 || l.CheckString(2) != "^%d+$" || text == "" || strings.Trim(text, "0123456789") != "" {
			return find(l)
		}
		l.Push(lua.LNumber(1))
		l.Push(lua.LNumber(len(text)))
		return 2
	}
}

// remember keeps the last results of a function of a text and a pattern.
func remember(search lua.LGFunction) lua.LGFunction {
	const most = 256
	known := map[[2]string][]lua.LValue{}
	return func(l *lua.LState) int {
		if l.GetTop() != 2 {
			return search(l)
		}
		args := [2]string{l.CheckString(1), l.CheckString(2)}
		results, found := known[args]
		for _, result := range results {
			l.Push(result)
		}
		if !found {
			for i := -search(l); i < 0; i++ {
				results = append(results, l.Get(i))
			}
			if len(known) == most {
				clear(known)
			}
			known[args] = results
		}
		return len(results)
	}
}
