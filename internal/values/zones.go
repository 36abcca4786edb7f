package values

import (
	"reflect"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

var timeType = reflect.TypeFor[time.Time]()

// isTime reports whether t is time.Time, or is defined as one.
func isTime(t reflect.Type) bool { return t.Kind() == reflect.Struct && t.ConvertibleTo(timeType) }

// timeAt takes an addressable value of a type for which isTime holds.
func timeAt(v reflect.Value) *time.Time { return (*time.Time)(unsafe.Pointer(v.UnsafeAddr())) }

func zoneOf(t time.Time) note {
	location := t.Location()
	if location == time.UTC {
		return note{kind: inUTC}
	}
	n := note{kind: inFixed}
	n.abbreviation, n.offset = t.Zone()
	if location == time.Local {
		n.kind = inLocal
	} else if start, end := t.ZoneBounds(); !start.IsZero() || !end.IsZero() || location.String() != n.abbreviation {
		n.kind, n.name = inNamed, location.String()
	}
	return n
}

// setZone moves a decoded time to the noted zone.
func setZone(t *time.Time, n note, fromRFC3339 bool) (changed bool) {
	mended := *t
	if fromRFC3339 {
		mended = withOffsetSeconds(mended, n.offset)
	}
	mended = inZone(mended, n)
	if mended.Location() == t.Location() && mended.Equal(*t) { // an unmarshaler may have returned shared memory
		return false
	}
	*t = mended
	return true
}

// inZone returns t in the noted zone. Where this process lacks that zone, or gives it another
// offset at that instant, a fixed zone stands in.
func inZone(t time.Time, n note) time.Time {
	var location *time.Location
	switch n.kind {
	case inUTC:
		return t.UTC()
	case inLocal:
		location = time.Local
	case inNamed:
		location = locations.get(note{kind: inNamed, name: n.name})
	}
	if location != nil && offsetOf(t.In(location)) == n.offset {
		return t.In(location)
	}
	return t.In(locations.get(note{kind: inFixed, offset: n.offset, abbreviation: n.abbreviation}))
}

func offsetOf(t time.Time) int {
	_, offset := t.Zone()
	return offset
}

// withOffsetSeconds corrects a time read from RFC 3339, which keeps the wall clock and drops the seconds of
// an offset. Most zones had such an offset before 1900, so the zero time has one in them.
func withOffsetSeconds(t time.Time, offset int) time.Time {
	if seconds := offset % 60; seconds != 0 && offsetOf(t) == offset-seconds {
		return t.Add(-time.Duration(seconds) * time.Second)
	}
	return t
}

// withinAMinute allows for what withOffsetSeconds corrects.
func withinAMinute(a, b time.Time) bool { return a.Equal(b) || a.Sub(b).Abs() < time.Minute }

// locations spares each value a zone of its own, and each decoding a read of the zone database.
var locations locationCache

type locationCache struct {
	known sync.Map // note to *time.Location
	size  atomic.Int64
}

// get returns nil for a name that cannot be loaded.
func (c *locationCache) get(n note) *time.Location {
	const maxSize, maxText = 4096, 64
	known, ok := c.known.Load(n)
	if !ok {
		if n.kind == inFixed {
			known = time.FixedZone(n.abbreviation, n.offset)
		} else {
			known, _ = time.LoadLocation(n.name)
		}
		if len(n.name)+len(n.abbreviation) <= maxText && c.size.Add(1) <= maxSize {
			known, _ = c.known.LoadOrStore(n, known)
		}
	}
	location, _ := known.(*time.Location)
	return location
}
