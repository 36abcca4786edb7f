package values

import (
	"errors"
	"reflect"
)

var errMisfit = errors.New("the annex does not fit the value")

// mend applies an annex's columns to a decoded value. A column whose place the value lacks is
// of a field that has been removed; a place that has no column stays as it was decoded.
func (m *model) mend(root *node, v reflect.Value, all columns) error {
	// In this order, as a restored pointer can lead to an any, and a restored type to a time.
	for _, seek := range []trait{aNilable, anAny, aTime} {
		if err := m.mendParts(root, v, all, seek); err != nil {
			return err
		}
	}
	return nil
}

// mendParts gives each part that has the trait the next note of its place.
func (m *model) mendParts(root *node, v reflect.Value, all columns, seek trait) (err error) {
	var cursors map[place]*cursor
	t := tour{model: m, seek: seek, anyOrder: true}
	for at, c := range all {
		if c[0].trait() != seek {
			continue
		}
		if cursors == nil {
			cursors = map[place]*cursor{}
		}
		cursors[at] = &cursor{rest: c}
		t.anyOrder = t.anyOrder && len(c) == 1
	}
	if cursors == nil {
		return nil
	}
	t.visit = func(at place, part reflect.Value) (changed bool) {
		c := cursors[at]
		switch {
		case c == nil || err != nil:
		case len(c.rest) == 0:
			err = errMisfit
		default:
			changed, err = m.apply(c.next(), part)
		}
		return changed
	}
	t.through(root, v, origin)
	for _, c := range cursors {
		if err == nil && c.begun && len(c.rest) > 0 {
			err = errMisfit
		}
	}
	return err
}

func (m *model) apply(n note, part reflect.Value) (changed bool, err error) {
	switch n.trait() {
	case aNilable:
		return setFullness(part, n), nil
	case anAny:
		return retype(m.codec, part, n)
	default:
		return setZone(timeAt(part), n, m.tagKey == jsonTags), nil
	}
}

// cursor is what is left of a column.
type cursor struct {
	rest  column
	used  int // of the first run
	begun bool
}

func (c *cursor) next() note {
	first := c.rest[0]
	c.begun = true
	c.used++
	if c.used == first.count {
		c.rest, c.used = c.rest[1:], 0
	}
	return first.note
}
