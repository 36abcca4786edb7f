package values

import (
	"bytes"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/tiercache/tiercache/codec"
)

// roundTrip encodes sent, and decodes that into got.
func (c *coder) roundTrip(sent, got any) (Encoded, error) {
	payload, err := c.encode(sent)
	if err != nil {
		return Encoded{}, err
	}
	if err := unmarshal(c.codec, payload, got); err != nil {
		return Encoded{}, c.failure("decode", c.blame(pointee(sent), err))
	}
	thorough := c.root.holds&aContest != 0 || c.mayHaveReplacedBytes(payload)
	if !thorough && c.root.holds&needsAPass == 0 {
		return Encoded{Payload: payload}, nil
	}
	annex, err := c.model.reconcile(c.root, pointee(sent), pointee(got), thorough)
	if err == nil && len(payload)+len(annex) > MaxSize {
		err = codec.ErrTooLarge
	}
	if err != nil {
		return Encoded{}, c.failure("encode", err)
	}
	return Encoded{payload, annex}, nil
}

// mayHaveReplacedBytes looks for what JSON writes in place of a byte that is not UTF-8. That is cheaper than visiting each string.
func (c *coder) mayHaveReplacedBytes(payload []byte) bool {
	if c.tagKey != jsonTags {
		return false
	}
	text, ok := uncompressed(c.codec, payload)
	return !ok || bytes.Contains(text, []byte(`\ufffd`)) || bytes.Contains(text, []byte("\ufffd"))
}

// reconcile makes got equal to sent, as every reader will with the annex that it returns, or says why it cannot.
func (m *model) reconcile(root *node, sent, got reflect.Value, thorough bool) (annex []byte, err error) {
	defer recoverInto(&err)
	all := columns{}
	restore := func(lost columns) {
		if err == nil && len(lost) > 0 {
			maps.Copy(all, lost)
			err = m.mend(root, got, lost)
		}
	}
	restore(m.lostNotes(root, sent, got, aFragile, fullnessOf))
	restore(m.lostNotes(root, sent, got, anAny, heldBy))
	zones, sameInstants := m.lostZones(root, sent, got)
	restore(zones)

	if m.tagKey != "" { // what another codec leaves out on purpose is unknown
		a := audit{model: m}
		// If mending failed, more was lost than an annex can say, and the audit tells where.
		if l := a.compare(root, sent, got, thorough || !sameInstants || err != nil); l != nil {
			return nil, l
		}
	}
	if err != nil {
		return nil, err
	}
	return all.encode(), nil
}

// lostNotes returns sent's column for each place where got has other notes.
func (m *model) lostNotes(root *node, sent, got reflect.Value, seek trait, noteOf func(reflect.Value) note) columns {
	if root.holds&seek == 0 {
		return nil
	}
	survey := func(v reflect.Value) columns {
		found := columns{}
		m.each(root, v, seek, func(at place, part reflect.Value) { found[at] = found[at].add(noteOf(part)) })
		return found
	}
	lost, decoded := survey(sent), survey(got)
	maps.DeleteFunc(lost, func(at place, c column) bool { return slices.Equal(c, decoded[at]) })
	return lost
}

// lostZones returns a column for each place where some reader would get another zone.
func (m *model) lostZones(root *node, sent, got reflect.Value) (lost columns, sameInstants bool) {
	survey := func(v reflect.Value) map[place][]time.Time {
		times := map[place][]time.Time{}
		m.each(root, v, aTime, func(at place, part reflect.Value) { times[at] = append(times[at], *timeAt(part)) })
		return times
	}
	original := survey(sent)
	if len(original) == 0 {
		return nil, true
	}
	lost, sameInstants = columns{}, true
	decoded := survey(got)
	for at, times := range original {
		sameInstants = sameInstants && slices.EqualFunc(times, decoded[at], time.Time.Equal)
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
			lost[at] = c
		}
	}
	return lost, sameInstants
}
