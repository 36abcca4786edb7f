// Package column gives a column's value one key text, whichever route it came by.
// Package feed's documentation lists the texts.
package column

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Value is one column of a row.
type Value struct {
	// Text is the key text.
	Text string
	// Also is a second spelling that a string key may have, such as the database's own. Both are deleted.
	Also string
	// Otherwise is for a key that is not a string, and that Text does not fit.
	Otherwise string
	// Bytes is Otherwise for a byte array or a UUID only.
	Bytes string
	// NoText says why Text cannot be trusted as a string key. Other keys check it by parsing it.
	NoText error
	Null   bool
}

// NoKey is the error for a type of column that has no key text.
func NoKey(typeName string) error {
	return fmt.Errorf("the type %.80q has no key text: key the cache by another column", typeName)
}

func spelt(text, printed string) Value {
	if printed == text {
		return Value{Text: text}
	}
	return Value{Text: text, Also: printed}
}

// Padded reads text that the database fills with spaces.
func Padded(printed string) Value { return spelt(strings.TrimRight(printed, " "), printed) }

// Bool returns a truth value, which an integer key takes as 1 or 0.
func Bool(b bool) Value {
	if b {
		return Value{Text: "true", Otherwise: "1"}
	}
	return Value{Text: "false", Otherwise: "0"}
}

var errFloat = errors.New("a float has no exact text: use an integer or a decimal column, and for Debezium decimal.handling.mode=precise")

// Float reads a floating-point number, which can only be an integer key.
func Float(text string) Value { return Value{Text: text, NoText: errFloat} }

var errBits = errors.New("a BIT column needs an integer or a bool key")

// Bits returns the number that a bit string spells.
func Bits(n uint64) Value { return Value{Text: strconv.FormatUint(n, 10), NoText: errBits} }

var decimal = regexp.MustCompile(`^-?\d+(\.\d+)?$`)

// Decimal reads a number that has all the digits of its scale, such as 12.50.
func Decimal(text string) (Value, error) {
	if !decimal.MatchString(text) {
		return Value{}, fmt.Errorf("%.80q is not a decimal number", text)
	}
	return Value{Text: text, Otherwise: trimFraction(text)}, nil
}

// Address reads an IP address or a network.
func Address(printed string) (Value, error) {
	if network, err := netip.ParsePrefix(printed); err == nil {
		return spelt(network.String(), printed), nil
	}
	addr, err := netip.ParseAddr(printed)
	if err != nil {
		return Value{}, fmt.Errorf("%.80q is not an IP address", printed)
	}
	return spelt(addr.String(), printed), nil
}

var errYear = errors.New("a date outside the years 1 to 9999 has no key text")

// Date returns the day of t in UTC.
func Date(t time.Time) (Value, error) { return moment(t, time.DateOnly) }

// Timestamp returns t in UTC.
func Timestamp(t time.Time) (Value, error) { return moment(t, time.DateTime+".999999999") }

func moment(t time.Time, layout string) (Value, error) {
	if t = t.UTC(); t.Year() < 1 || t.Year() > 9999 {
		return Value{}, errYear
	}
	return Value{Text: t.Format(layout), Otherwise: t.Format(time.RFC3339Nano)}, nil
}

// Time returns a time of day. MySQL's may be negative, or longer than a day.
func Time(d time.Duration) Value {
	sign := ""
	if d < 0 {
		sign, d = "-", -d
	}
	text := fmt.Sprintf("%s%02d:%02d:%02d.%09d", sign, d/time.Hour, d/time.Minute%60, d/time.Second%60, d%time.Second)
	return Value{Text: trimFraction(text)}
}

// trimFraction drops the zeros that end a fraction, and the point if nothing else is left.
func trimFraction(text string) string {
	if !strings.Contains(text, ".") {
		return text
	}
	return strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
}

// WithScale gives text's fraction at least that many digits, and no needless zeros past them.
func WithScale(text string, digits int) string {
	whole, fraction, _ := strings.Cut(trimFraction(text), ".")
	if fraction += strings.Repeat("0", max(digits-len(fraction), 0)); fraction == "" {
		return whole
	}
	return whole + "." + fraction
}
