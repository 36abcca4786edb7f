package change

import (
	"regexp"
	"strconv"
	"strings"
)

// Value is one column of a row.
type Value struct {
	Text string
	// Otherwise is tried if Text does not fit the key, for formats that do not state their types.
	Otherwise string
	Null      bool
}

// ColumnType is what it takes to restore a value that MySQL abbreviates in its log.
type ColumnType struct {
	width  int      // of BINARY(n), which is logged without its trailing zeros
	labels []string // of an ENUM, which is logged as a number
}

var (
	binaryType = regexp.MustCompile(`(?i)^binary\((\d{1,3})\)`)
	enumLabel  = regexp.MustCompile(`'(?:[^']|'')*'`)
	unescaper  = strings.NewReplacer("''", "'", `\\`, `\`)
)

// ParseColumnType reads a type as MySQL prints it, such as "enum('eu','us')".
func ParseColumnType(text string) (t ColumnType) {
	if m := binaryType.FindStringSubmatch(text); m != nil {
		t.width, _ = strconv.Atoi(m[1]) // three digits at most
	} else if strings.HasPrefix(strings.ToLower(text), "enum(") {
		for _, quoted := range enumLabel.FindAllString(text, -1) {
			t.labels = append(t.labels, unescaper.Replace(quoted[1:len(quoted)-1]))
		}
	}
	return t
}

// Restore returns the value that a SELECT gives for the logged one.
func (t ColumnType) Restore(logged string) Value {
	if len(logged) < t.width {
		return Value{Text: logged + strings.Repeat("\x00", t.width-len(logged))}
	}
	if t.labels != nil {
		if n, err := strconv.Atoi(logged); err == nil && n >= 1 && n <= len(t.labels) {
			return Value{Text: t.labels[n-1], Otherwise: logged}
		}
	}
	return Value{Text: logged}
}
