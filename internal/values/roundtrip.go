package values

import (
	"bytes"
	"cmp"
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
	if !thorough && c.root.holds&needsAPass == 0 || plainlyKept(c.root, pointee(sent), pointee(got)) {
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
	all := make(columns, 0, 4)
	restore := func(lost columns) {
		if err == nil && len(lost) > 0 {
			all = append(all, lost...)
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
	slices.SortFunc(all, func(a, b column) int { return cmp.Compare(a.at, b.at) })
	return all.encode(), nil
}

// lostNotes returns sent's column for each place where got has other notes.
func (m *model) lostNotes(root *node, sent, got reflect.Value, seek trait, noteOf func(reflect.Value) note) (lost columns) {
	var ours, theirs survey
	for original, decoded := m.survey(root, sent, seek, nil), m.survey(root, got, seek, nil); len(original) > 0; {
		theirs, decoded = decoded.cut(original[0].at)
		ours, original = original.cut(original[0].at)
		if !slices.EqualFunc(ours, theirs, func(a, b sighting) bool { return noteOf(a.part) == noteOf(b.part) }) {
			lost = append(lost, columnOf(ours, noteOf))
		}
	}
	return lost
}

func columnOf(parts survey, noteOf func(reflect.Value) note) column {
	c := column{at: parts[0].at}
	for _, seen := range parts {
		c.add(noteOf(seen.part))
	}
	return c
}

// lostZones returns a column for each place where some reader would get another zone.
func (m *model) lostZones(root *node, sent, got reflect.Value) (lost columns, sameInstants bool) {
	sameInstants = true
	original, decoded := m.survey(root, sent, aTime, make(survey, 0, 4)), m.survey(root, got, aTime, make(survey, 0, 4))
	for len(original) > 0 {
		var ours, theirs survey
		theirs, decoded = decoded.cut(original[0].at)
		ours, original = original.cut(original[0].at)
		each := func(alike func(a, b time.Time) bool) bool {
			return slices.EqualFunc(ours, theirs, func(a, b sighting) bool { return alike(*timeAt(a.part), *timeAt(b.part)) })
		}
		sameInstants = sameInstants && each(time.Time.Equal)
		if each(withinAMinute) && !each(keptZone) { // if they are not the same times, the zones are not theirs
			lost = append(lost, columnOf(ours, func(part reflect.Value) note { return zoneOf(*timeAt(part)) }))
		}
	}
	return lost, sameInstants
}

// keptZone is false for the local zone, which is another one for each reader.
func keptZone(sent, got time.Time) bool {
	return sent.Location() != time.Local && zoneOf(sent) == zoneOf(got)
}
