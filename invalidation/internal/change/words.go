package change

import (
	"strings"
	"unicode/utf8"
)

// word is a keyword, a name or a mark of an SQL statement, in lower case.
type word struct {
	text      string
	qualifier string // "game" in game.players
	quoted    bool   // so not a keyword
}

func (w word) is(keywords ...string) bool {
	for _, k := range keywords {
		if w.text == k && !w.quoted && w.qualifier == "" {
			return true
		}
	}
	return false
}

// words splits sql, dropping comments, spaces and string literals. An SQL parser would refuse the
// dialects that it does not know, and these are the statements that must not be missed.
func words(sql string) []word {
	var out []word
	dotted := false
	add := func(text string, quoted bool) {
		w := word{text: strings.ToLower(text), quoted: quoted}
		if last := len(out) - 1; dotted && last >= 0 {
			w.qualifier, out = out[last].text, out[:last]
		}
		out, dotted = append(out, w), false
	}
	for sql != "" {
		switch c := sql[0]; {
		case strings.HasPrefix(sql, "/*!"), strings.HasPrefix(sql, "/*M!"): // the server runs these
			_, sql, _ = strings.Cut(sql, "!")
			sql = strings.TrimLeft(sql, "0123456789")
		case strings.HasPrefix(sql, "/*"):
			_, sql, _ = strings.Cut(sql[2:], "*/")
		case c == '#', strings.HasPrefix(sql, "--") && (len(sql) == 2 || sql[2] <= ' '):
			_, sql, _ = strings.Cut(sql, "\n")
		case c == '\'':
			_, sql = cutQuoted(sql)
		case c == '`', c == '"':
			var name string
			name, sql = cutQuoted(sql)
			add(name, true)
		case inName(c):
			n := 1
			for n < len(sql) && inName(sql[n]) {
				n++
			}
			add(sql[:n], false)
			sql = sql[n:]
		default:
			if c == '.' {
				dotted = true
			} else if strings.IndexByte(",();", c) >= 0 {
				dotted = false
				add(sql[:1], false)
			}
			sql = sql[1:]
		}
	}
	return out
}

func inName(c byte) bool {
	return c >= utf8.RuneSelf || c == '_' || c == '$' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

// cutQuoted splits sql after the quoted text with which it begins.
func cutQuoted(sql string) (inside, rest string) {
	quote := sql[:1]
	for i := 1; i < len(sql); i++ {
		switch {
		case sql[i] == '\\' && quote != "`", strings.HasPrefix(sql[i:], quote+quote):
			i++
		case sql[i] == quote[0]:
			return strings.ReplaceAll(sql[1:i], quote+quote, quote), sql[i+1:]
		}
	}
	return sql[1:], ""
}
