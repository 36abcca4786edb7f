package memredis

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// nodeEntries is how many entries Redis keeps together. An approximate trim removes only whole nodes.
const nodeEntries = 100

const (
	badID     = "ERR Invalid stream ID specified as stream command argument"
	badSyntax = "ERR syntax error"
)

// entries is a stream. They are kept here, since miniredis scans a whole stream to find one. It holds
// a placeholder under the key, which gives the key its type, its TTL and its end.
type entries struct {
	list []entry // only ever appended to and cut, so a snapshot can share it
	last entryID
}

type entry struct {
	id     entryID
	fields []string
}

type entryID struct{ major, minor uint64 }

func (id entryID) String() string { return fmt.Sprintf("%d-%d", id.major, id.minor) }

func (id entryID) compare(o entryID) int {
	return cmp.Or(cmp.Compare(id.major, o.major), cmp.Compare(id.minor, o.minor))
}

// parseID takes minor for an ID that has none.
func parseID(text string, minor uint64) (id entryID, ok bool) {
	switch text {
	case "-":
		return entryID{}, true
	case "+":
		return entryID{math.MaxUint64, math.MaxUint64}, true
	}
	first, second, both := strings.Cut(text, "-")
	major, err := strconv.ParseUint(first, 10, 64)
	if both && err == nil {
		minor, err = strconv.ParseUint(second, 10, 64)
	}
	return entryID{major, minor}, err == nil
}

// before counts the entries below an ID, and its own if included.
func (s entries) before(id entryID, included bool) int {
	n, found := slices.BinarySearchFunc(s.list, id, func(e entry, id entryID) int { return e.id.compare(id) })
	if found && included {
		n++
	}
	return n
}

func (m *master) putStream(key string, s entries) {
	if !m.data.Exists(key) {
		_, _ = m.data.XAdd(key, "0-1", []string{"", ""})
	}
	m.streams[key] = s
}

// runStream answers XADD, XLEN, XRANGE and XREVRANGE.
func (m *master) runStream(out *server.Peer, name, key string, args []string) {
	var s entries
	switch m.data.Type(key) {
	case "":
	case "stream":
		s = m.streams[key]
	default:
		out.WriteError(miniredis.ErrWrongType.Error())
		return
	}
	switch {
	case name == "XLEN":
		out.WriteInt(len(s.list))
	case len(args) < 2:
		out.WriteError(badSyntax)
	case name == "XADD":
		m.add(out, key, s, args)
	default:
		s.writeRange(out, args, name == "XREVRANGE")
	}
}

func (m *master) add(out *server.Peer, key string, s entries, args []string) {
	next := func() (word string) {
		if len(args) > 0 {
			word, args = args[0], args[1:]
		}
		return strings.ToUpper(word)
	}
	word, create := next(), true
	if word == "NOMKSTREAM" {
		word, create = next(), false
	}
	var trim, limit string
	var approximate bool
	if word == "MINID" || word == "MAXLEN" {
		trim, limit = word, next()
		if approximate = limit == "~"; approximate || limit == "=" {
			limit = next()
		}
		word = next()
	}
	if word == "*" {
		word = strconv.FormatUint(max(uint64(time.Now().UnixMilli()), s.last.major+1), 10)
	}
	id, validID := parseID(word, 0)
	bound, validLimit := parseID(limit, 0)
	switch {
	case !validID || (trim != "" && !validLimit):
		out.WriteError(badID)
	case len(args) == 0 || len(args)%2 != 0:
		out.WriteError("ERR wrong number of arguments for 'xadd' command")
	case !create && !m.data.Exists(key):
		out.WriteNull()
	case id.compare(s.last) <= 0:
		out.WriteError("ERR The ID specified in XADD is equal or smaller than the target stream top item")
	default:
		s = entries{append(s.list, entry{id, slices.Clone(args)}), id}
		s.list = s.list[s.excess(trim, bound, approximate):]
		m.putStream(key, s)
		out.WriteBulk(id.String())
	}
}

// excess is how many of the oldest entries a trim removes.
func (s entries) excess(trim string, bound entryID, approximate bool) (n int) {
	switch trim {
	case "MINID":
		n = s.before(bound, false)
	case "MAXLEN":
		n = max(0, len(s.list)-int(bound.major))
	}
	if approximate {
		n -= n % nodeEntries
	}
	return n
}

func (s entries) writeRange(out *server.Peer, args []string, reversed bool) {
	low, high := args[0], args[1]
	if reversed {
		low, high = high, low
	}
	low, openLow := strings.CutPrefix(low, "(")
	high, openHigh := strings.CutPrefix(high, "(")
	from, validLow := parseID(low, 0)
	to, validHigh := parseID(high, math.MaxUint64)
	if !validLow || !validHigh {
		out.WriteError(badID)
		return
	}
	start, end := s.before(from, openLow), s.before(to, !openHigh)
	count := max(0, end-start)
	if len(args) > 2 {
		most, err := strconv.Atoi(args[len(args)-1])
		if err != nil || len(args) != 4 || !strings.EqualFold(args[2], "COUNT") {
			out.WriteError(badSyntax)
			return
		}
		count = min(count, max(0, most))
	}
	out.WriteLen(count)
	for n := range count {
		e := s.list[start+n]
		if reversed {
			e = s.list[end-1-n]
		}
		out.WriteLen(2)
		out.WriteBulk(e.id.String())
		out.WriteStrings(e.fields)
	}
}
