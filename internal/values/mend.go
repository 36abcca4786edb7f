package values

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"
)

var errMisfit = errors.New("the annex does not fit the value")

// mend applies an annex's columns to a decoded value. A column whose place the value lacks is
// of a field that has been removed; a place that has no column stays as it was decoded.
func (m *model) mend(root *node, v reflect.Value, columns map[place]column) error {
	// Pointers are restored first, as there may be times behind them.
	for _, seek := range []trait{aNilable, aTime} {
		t := tour{model: m, seek: seek, anyOrder: true}
		d := dealer{columns: columns, seek: seek, json: m.tagKey == jsonTags}
		needed := false
		for _, c := range columns {
			if c[0].trait() == seek {
				needed, t.anyOrder = true, t.anyOrder && len(c) == 1
			}
		}
		if !needed {
			continue
		}
		t.visit = d.deal
		t.through(root, v, origin)
		if !d.cameOutEven() {
			return errMisfit
		}
	}
	return nil
}

// dealer gives each part the next note of its place.
type dealer struct {
	columns map[place]column
	seek    trait
	json    bool
	hands   []hand
	last    int // the index of the hand that was used last
	misfit  bool
}

// hand is what is left of a column.
type hand struct {
	place
	rest column
	used int // of the first run
}

func (d *dealer) deal(at place, v reflect.Value) bool {
	h := d.handOf(at)
	if h == nil {
		return false
	}
	if len(h.rest) == 0 || h.rest[0].trait() != d.seek {
		d.misfit = true
		return false
	}
	n := h.rest[0].note
	if h.used++; h.used == h.rest[0].count {
		h.rest, h.used = h.rest[1:], 0
	}
	if d.seek == aNilable {
		return setFullness(v, n)
	}
	t := timeAt(v)
	mended := *t
	if d.json {
		mended = withOffsetSeconds(mended, n.offset)
	}
	mended = inZone(mended, n)
	if mended.Location() == t.Location() && mended.Equal(*t) { // an unmarshaler may have returned shared memory
		return false
	}
	*t = mended
	return true
}

func (d *dealer) handOf(at place) *hand {
	c := d.columns[at]
	if c == nil {
		return nil
	}
	for range d.hands {
		if d.hands[d.last].place == at {
			return &d.hands[d.last]
		}
		d.last = (d.last + 1) % len(d.hands)
	}
	d.hands = append(d.hands, hand{place: at, rest: c})
	return &d.hands[len(d.hands)-1]
}

func (d *dealer) cameOutEven() bool {
	return !d.misfit && !slices.ContainsFunc(d.hands, func(h hand) bool { return len(h.rest) > 0 })
}

func fullnessOf(v reflect.Value) note {
	switch {
	case v.IsZero():
		return note{kind: wasNil}
	case v.Kind() == reflect.Pointer && v.Elem().IsZero(), v.Kind() != reflect.Pointer && v.Len() == 0:
		return note{kind: wasEmpty}
	}
	return note{kind: wasFilled}
}

func setFullness(v reflect.Value, n note) (changed bool) {
	switch {
	case n.kind == wasNil && !v.IsZero():
		v.SetZero()
	case n.kind != wasEmpty || !v.IsZero():
		return false
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
	}
	return true
}

// lostFullness returns a column for each place where the codec confused nil and empty.
func (m *model) lostFullness(root *node, sent, got reflect.Value) map[place]column {
	if root.holds&aFragile == 0 {
		return nil
	}
	survey := func(v reflect.Value) map[place]column {
		columns := map[place]column{}
		t := tour{model: m, seek: aFragile, visit: func(at place, part reflect.Value) bool {
			columns[at] = columns[at].add(fullnessOf(part))
			return false
		}}
		t.through(root, v, origin)
		return columns
	}
	columns, decoded := survey(sent), survey(got)
	maps.DeleteFunc(columns, func(at place, c column) bool { return slices.Equal(c, decoded[at]) })
	return columns
}

// lostZones returns a column for each place where some reader would get another zone.
// It also reports whether every time came back as the same instant.
func (m *model) lostZones(root *node, sent, got reflect.Value) (columns map[place]column, exact bool) {
	if root.holds&aTime == 0 {
		return nil, true
	}
	survey := func(v reflect.Value) map[place][]time.Time {
		times := map[place][]time.Time{}
		t := tour{model: m, seek: aTime, visit: func(at place, part reflect.Value) bool {
			times[at] = append(times[at], *timeAt(part))
			return false
		}}
		t.through(root, v, origin)
		return times
	}
	original := survey(sent)
	if len(original) == 0 {
		return nil, true
	}
	columns, exact = map[place]column{}, true
	decoded := survey(got)
	for at, times := range original {
		exact = exact && slices.EqualFunc(times, decoded[at], time.Time.Equal)
		if !slices.EqualFunc(times, decoded[at], withinAMinute) {
			continue // these are not the same times, so the zones are not theirs
		}
		var c column
		needed := false
		for i, t := range times {
			zone := zoneOf(t)
			c = c.add(zone)
			needed = needed || zone.kind == inLocal || zone != zoneOf(decoded[at][i]) // the local zone is the reader's
		}
		if needed {
			columns[at] = c
		}
	}
	return columns, exact
}

// withinAMinute allows for what withOffsetSeconds corrects.
func withinAMinute(a, b time.Time) bool { return a.Sub(b).Abs() < time.Minute }
