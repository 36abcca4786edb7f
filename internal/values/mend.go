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
func (m *model) mendParts(root *node, v reflect.Value, all columns, seek trait) error {
	needed, anyOrder := false, true
	for i := range all {
		if all[i].trait() == seek {
			needed, anyOrder = true, anyOrder && len(all[i].runs) == 1
		}
	}
	if !needed {
		return nil
	}
	if seek == aTime && root.routes != nil {
		return m.mendByRoutes(root.routes, v, all)
	}
	r := &mender{tour: tour{model: m, seek: seek, anyOrder: anyOrder}, all: all}
	r.visitor, r.cursors = r, append(r.few[:0], make([]cursor, len(all))...)
	r.through(root, v, origin)
	for i, c := range r.cursors {
		if r.err == nil && c != (cursor{}) && c.run < len(all[i].runs) {
			return errMisfit
		}
	}
	return r.err
}

// mendByRoutes needs no cursors, as each of these places has one time at most.
func (m *model) mendByRoutes(routes []route, v reflect.Value, all columns) error {
	for _, r := range routes {
		part, found := r.follow(v)
		i, noted := all.find(r.at)
		if !found || !noted || all[i].trait() != aTime {
			continue
		}
		runs := all[i].runs
		if len(runs) > 1 || runs[0].count > 1 {
			return errMisfit
		}
		setZone(timeAt(part), runs[0].note, m.tagKey == jsonTags)
	}
	return nil
}

// mender is one tour of mendParts. It is made for each value read, so it takes one allocation.
type mender struct {
	tour
	all     columns
	cursors []cursor // one for each column
	few     [2]cursor
	err     error
}

// cursor is how much of a column has been used.
type cursor struct{ run, parts int }

func (r *mender) visit(at place, part reflect.Value) (changed bool) {
	i, noted := r.all.find(at)
	if !noted || r.err != nil || r.all[i].trait() != r.seek {
		return false
	}
	c, runs := &r.cursors[i], r.all[i].runs
	if c.run == len(runs) {
		r.err = errMisfit
		return false
	}
	changed, r.err = r.apply(runs[c.run].note, part)
	c.parts++
	if c.parts == runs[c.run].count {
		*c = cursor{run: c.run + 1}
	}
	return changed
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
