// Package keys gives each cache key one readable text, and reads it back.
//
// A key is a list of leaves: itself, or the fields of a struct in order. The
// text of a single leaf stands as it is. Several leaves are joined with ':',
// and inside each, '%' is written "%25" and ':' is written "%3A".
package keys

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unsafe"
)

// MaxLen is the longest text of a key, in bytes.
const MaxLen = 1024

var (
	escaper   = strings.NewReplacer("%", "%25", ":", "%3A")
	unescaper = strings.NewReplacer("%25", "%", "%3A", ":", "%3a", ":")
)

// Form converts keys of type K to text and back. It is safe for concurrent use.
type Form[K comparable] struct {
	leaves  []leaf
	direct  string // the kind of a key that is a single leaf, filling all of K
	borrows bool   // some leaf does
}

// For returns the form of K, or an error that names the part of K that cannot be a key.
//
// A named string or integer is written as its underlying value even if it is a
// text marshaler, because that form exists for every value.
func For[K comparable]() (*Form[K], error) {
	t := reflect.TypeFor[K]()
	leaves, err := leavesOf(t, "", 0)
	if err != nil {
		return nil, fmt.Errorf("key type %s: %w", t, err)
	}
	f := &Form[K]{leaves: leaves, borrows: holdsStrings(t)}
	if len(leaves) == 1 && leaves[0].typ.Size() == t.Size() {
		f.direct = leaves[0].kind
	}
	return f, nil
}

// Text returns the text of key, which no other key shares.
// It fails past MaxLen, and for a text marshaler that does not come back equal.
func (f *Form[K]) Text(key K) (string, error) {
	p := unsafe.Pointer(&key) //nolint:gosec // direct says what K's memory holds
	switch f.direct {
	case kindString:
		return limited(*(*string)(p))
	case "int64":
		return strconv.FormatInt(*(*int64)(p), 10), nil
	case "int32":
		return strconv.FormatInt(int64(*(*int32)(p)), 10), nil
	case "uint64":
		return strconv.FormatUint(*(*uint64)(p), 10), nil
	case "uint32":
		return strconv.FormatUint(uint64(*(*uint32)(p)), 10), nil
	}
	return f.reflectedText(key)
}

// reflectedText is apart from Text so that only this copy of key moves to the heap.
func (f *Form[K]) reflectedText(key K) (string, error) {
	return join(f.leaves, func(i int) reflect.Value { return f.field(&key, i) })
}

// Parse is the exact inverse of Text: it refuses anything that Text would not return.
func (f *Form[K]) Parse(text string) (K, error) {
	var zero K
	if _, err := limited(text); err != nil {
		return zero, err
	}
	parts, err := split(f.leaves, text)
	if err != nil {
		return zero, err
	}
	key, err := f.FromColumns(parts)
	if err != nil {
		return zero, err
	}
	canonical, err := f.Text(key)
	if err != nil {
		return zero, err
	}
	if canonical != text {
		return zero, fmt.Errorf("%q is not the text of a key: write %q", text, canonical)
	}
	return key, nil
}

// Columns returns the number of leaves in K.
func (f *Form[K]) Columns() int { return len(f.leaves) }

// FromColumns builds a key from database values, one for each leaf.
//
// Integers may have spaces around them, a sign and leading zeros. Byte arrays
// and UUIDs may be raw bytes, or hex in either case. Strings are taken as they are.
func (f *Form[K]) FromColumns(cols []string) (K, error) {
	var key, zero K
	if len(cols) != len(f.leaves) {
		return zero, fmt.Errorf("got %d columns, but the key has %d (%s)", len(cols), len(f.leaves), f.Describe())
	}
	for i, l := range f.leaves {
		if err := l.readColumn(f.field(&key, i), cols[i]); err != nil {
			return zero, err
		}
	}
	return key, nil
}

// Describe returns the leaves in the form that Normalize reads, such as
// "int64" or "Realm string,ID int64". Type and package names play no part.
func (f *Form[K]) Describe() string { return describe(f.leaves) }

// field returns leaf i of key, settable even if it is unexported.
func (f *Form[K]) field(key *K, i int) reflect.Value {
	l := &f.leaves[i]
	return reflect.NewAt(l.typ, unsafe.Add(unsafe.Pointer(key), l.offset)).Elem() //nolint:gosec // the offset is from K's own type
}

// join writes the text of the key whose leaves have the given values.
func join(leaves []leaf, value func(i int) reflect.Value) (string, error) {
	text := make([]byte, 0, 128)
	for i, l := range leaves {
		part, err := l.write(value(i))
		if err != nil {
			return "", err
		}
		if len(leaves) == 1 || len(part) > MaxLen {
			return limited(part)
		}
		if i > 0 {
			text = append(text, ':')
		}
		text = append(text, escaper.Replace(part)...)
	}
	return limited(string(text))
}

// split cuts text into one unescaped part for each leaf.
func split(leaves []leaf, text string) ([]string, error) {
	if len(leaves) == 1 {
		return []string{text}, nil
	}
	var parts []string
	if text != "" {
		parts = strings.Split(text, ":")
	}
	if len(parts) != len(leaves) {
		return nil, fmt.Errorf("%.80q has %d parts, but the key has %d (%s): join them with ':', and write a ':' inside one as %%3A",
			text, len(parts), len(leaves), describe(leaves))
	}
	for i, part := range parts {
		if strings.Contains(part, "%") {
			parts[i] = unescaper.Replace(part)
		}
	}
	return parts, nil
}

func limited(text string) (string, error) {
	if len(text) > MaxLen {
		return "", fmt.Errorf("key text of %d bytes is over the limit of %d: use a shorter key, or a hash of it", len(text), MaxLen)
	}
	return text, nil
}
