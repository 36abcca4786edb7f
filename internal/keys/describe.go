package keys

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// standIns are the types that take the place of K's leaves where K is unknown.
var standIns = map[string]reflect.Type{
	kindString: reflect.TypeFor[string](),
	kindBool:   reflect.TypeFor[bool](),
	kindUUID:   reflect.TypeFor[[uuidLen]byte](),
	"int8":     reflect.TypeFor[int8](),
	"int16":    reflect.TypeFor[int16](),
	"int32":    reflect.TypeFor[int32](),
	"int64":    reflect.TypeFor[int64](),
	"uint8":    reflect.TypeFor[uint8](),
	"uint16":   reflect.TypeFor[uint16](),
	"uint32":   reflect.TypeFor[uint32](),
	"uint64":   reflect.TypeFor[uint64](),
}

// Normalize turns a key as an operator typed it into its text, given the
// result of Form.Describe. Strings are kept as typed. So are text marshalers
// other than UUIDs, whose spellings only their own type knows.
func Normalize(description, typed string) (string, error) {
	leaves, err := parseDescription(description)
	if err != nil {
		return "", err
	}
	parts, err := split(leaves, typed)
	if err != nil {
		return "", err
	}
	values := make([]reflect.Value, len(leaves))
	for i, l := range leaves {
		values[i] = reflect.New(l.typ).Elem()
		if err := l.read(values[i], parts[i]); err != nil {
			return "", err
		}
	}
	return join(leaves, func(i int) reflect.Value { return values[i] })
}

// noLeaves describes struct{}, the key of a cache that holds one value.
const noLeaves = "none"

func describe(leaves []leaf) string {
	if len(leaves) == 0 {
		return noLeaves
	}
	parts := make([]string, len(leaves))
	for i, l := range leaves {
		parts[i] = strings.TrimSpace(l.name + " " + l.kind)
		if l.kind == kindBytes {
			parts[i] += strconv.Itoa(l.typ.Len())
		}
	}
	return strings.Join(parts, ",")
}

func parseDescription(description string) ([]leaf, error) {
	if description == noLeaves {
		return nil, nil
	}
	var leaves []leaf
	for part := range strings.SplitSeq(description, ",") {
		l := leaf{kind: part}
		if name, kind, ok := strings.Cut(part, " "); ok {
			l = leaf{name: name, kind: kind}
		}
		if l.kind == kindText {
			l.kind = kindString
		}
		l.typ = standIns[l.kind]
		if size, ok := strings.CutPrefix(l.kind, kindBytes); ok {
			if n, err := strconv.Atoi(size); err == nil && n >= 0 && n <= MaxLen {
				l.kind, l.typ = kindBytes, reflect.ArrayOf(n, reflect.TypeFor[byte]())
			}
		}
		if l.typ == nil || len(leaves) > MaxLen {
			return nil, fmt.Errorf("unknown key description %.80q: use a command as new as the cache's library", description)
		}
		leaves = append(leaves, l)
	}
	return leaves, nil
}
