package keys

import (
	"encoding"
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// write returns the text of v, which is addressable.
func (l leaf) write(v reflect.Value) (string, error) {
	switch l.kind {
	case kindString:
		return v.String(), nil
	case kindBool:
		return strconv.FormatBool(v.Bool()), nil
	case kindBytes:
		return hex.EncodeToString(v.Bytes()), nil
	case kindUUID:
		h := hex.EncodeToString(v.Bytes())
		return h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:], nil
	case kindText:
		text, err := reversibleText(v)
		return text, l.named(err)
	}
	if v.CanInt() {
		return strconv.FormatInt(v.Int(), 10), nil
	}
	return strconv.FormatUint(v.Uint(), 10), nil
}

// readColumn is read, but also takes a byte array as the raw bytes of a binary column.
func (l leaf) readColumn(v reflect.Value, col string) error {
	err := l.read(v, col)
	if err != nil && isBytes(l.typ) && len(col) == l.typ.Len() {
		copy(v.Bytes(), col)
		return nil
	}
	return err
}

// read sets v from any usual spelling of its text.
func (l leaf) read(v reflect.Value, text string) error {
	trimmed := strings.TrimSpace(text)
	switch l.kind {
	case kindString:
		v.SetString(text)
		return nil
	case kindBool:
		b, err := strconv.ParseBool(strings.ToLower(trimmed))
		if err != nil {
			return l.named(fmt.Errorf("%.80q is not true, false, 1 or 0", text))
		}
		v.SetBool(b)
		return nil
	case kindBytes, kindUUID:
		return l.named(readHex(v, trimmed))
	case kindText:
		if unmarshalText(v, text) == nil { // spaces may be part of the key
			return nil
		}
		return l.named(unmarshalText(v, trimmed))
	}
	return l.named(readInteger(v, trimmed))
}

// named says which part of the key err is about.
func (l leaf) named(err error) error {
	switch {
	case err == nil:
		return nil
	case l.name == "":
		return fmt.Errorf("key: %w", err)
	}
	return fmt.Errorf("key field %s: %w", l.name, err)
}

func readInteger(v reflect.Value, text string) error {
	if v.CanInt() {
		n, err := strconv.ParseInt(text, 10, v.Type().Bits())
		if err == nil {
			v.SetInt(n)
			return nil
		}
	} else if n, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 10, v.Type().Bits()); err == nil {
		v.SetUint(n)
		return nil
	}
	return fmt.Errorf("%.80q is not a decimal integer in the range of %s", text, v.Kind())
}

// readHex takes hex in either case, also as SQL literals and UUIDs are written.
func readHex(v reflect.Value, text string) error {
	digits := strings.ToLower(text)
	for _, prefix := range []string{"0x", `\x`, "urn:uuid:", "{"} {
		digits = strings.TrimPrefix(digits, prefix)
	}
	b, err := hex.DecodeString(strings.ReplaceAll(strings.TrimSuffix(digits, "}"), "-", ""))
	if err != nil || len(b) != v.Len() {
		return fmt.Errorf("%.80q is not %d bytes: write %d hex digits", text, v.Len(), 2*v.Len())
	}
	copy(v.Bytes(), b)
	return nil
}

// reversibleText marshals v and proves that the text leads back to v, and so to no other key.
func reversibleText(v reflect.Value) (string, error) {
	back := reflect.New(v.Type()).Elem()
	back.Set(v) // a pointer receiver could change what it is given
	text, err := marshalText(back)
	if err != nil {
		return "", err
	}
	if err := unmarshalText(back, text); err != nil {
		return "", err
	}
	if !v.Comparable() || !back.Equal(v) {
		return "", fmt.Errorf("%s does not come back equal from its text %.80q, so two keys could share it: "+
			"normalise the key first (for a time, call UTC), or use a string or an integer", v.Type(), text)
	}
	return text, nil
}

func marshalText(v reflect.Value) (text string, err error) {
	defer recoverAs(&err, "MarshalText")
	m, _ := reflect.TypeAssert[encoding.TextMarshaler](v.Addr())
	b, err := m.MarshalText()
	if err != nil {
		return "", fmt.Errorf("MarshalText of %s: %w", v.Type(), err)
	}
	return string(b), nil
}

func unmarshalText(v reflect.Value, text string) (err error) {
	defer recoverAs(&err, "UnmarshalText")
	v.SetZero()
	u, _ := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr())
	if err := u.UnmarshalText([]byte(text)); err != nil {
		return fmt.Errorf("%.80q is not a %s: %w", text, v.Type(), err)
	}
	return nil
}

// recoverAs keeps a user's method from ending the goroutine that reads the bus.
func recoverAs(err *error, method string) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("%s panicked: %v", method, r)
	}
}
