package l2

import (
	"cmp"
	"context"
	"encoding/binary"
)

// leaseTerm is TTL in lua/layout.lua.
const leaseTerm = 2_000_000

// Action is what happens to the record when a lease ends.
type Action string

// The actions, each of four letters.
const (
	Fill Action = "fill"
	Keep Action = "keep" // keep the old record
	Rest Action = "rest" // keep it, and hold off background refreshes for a second
	Drop Action = "drop"
)

// Release ends a lease.
type Release struct {
	Lease  Lease
	Action Action
	Record Record  // Fill
	Beside *Record // Fill: a record of another shape, to be kept
	Wake   []byte  // published if anyone waits

	// Sent, if not nil, is called after a try at writing the release to a connection: perhaps never, twice, or after
	// ReleaseEach has returned. It must not block.
	Sent func()

	// ReleaseEach sets these.
	Err      error
	Held     bool   // if not, nothing was changed
	Checksum uint32 // of the entry that was sent, if it is Large
}

// ReleaseEach ends the leases that are still held.
func (s *Store) ReleaseEach(ctx context.Context, releases []Release) {
	if slow := slowToSend(releases); len(slow) > 0 {
		defer s.KeepAlive(slow...)()
	}
	parts := make([]part, 0, 1)
	for i := range releases {
		parts = append(parts, releases[i].part())
	}
	s.doParts(ctx, releaseScript, parts)
	for i := range parts {
		_, r, err := parts[i].await(ctx)
		if releases[i].Err, releases[i].Held = err, err == nil && (r == nil || r.int(0) == 1); r.int(1) == 1 {
			s.Strain.NoRoom.Add(1)
		}
	}
}

// part has the arguments that lua/release_plain.lua describes.
func (r *Release) part() part {
	var content []byte
	var ends Time
	if r.Action == Fill {
		content, ends = r.content()
	}
	fields := r.Lease.appendGuard(make([]byte, 0, 256))
	fields = append(append(fields, cmp.Or(r.Action, Keep)...), r.Wake...)
	return part{key: r.Lease.Key, args: [3]any{content, string(fields), int64(ends / 1000)}, size: len(content), sent: r.Sent}
}

// content is the whole entry and its end, if Redis can store it as it is. Otherwise it is the record and 0.
func (r *Release) content() (_ []byte, ends Time) {
	stored := r.Record
	if r.Beside != nil {
		stored = stored.beside(r.Beside)
	}
	entry := stored.appendTo(append(make([]byte, 0, 2+stored.storedSize()), format, plain))
	switch record := entry[2:]; {
	case len(record) >= LargeSize:
		r.Checksum = binary.BigEndian.Uint32(record)
		return record, 0
	case stored.ExpiresAt < 1000:
		return record, 0
	}
	return entry, stored.ExpiresAt
}

// appendGuard adds the guard as a grant leaves it, from its kind to who waits.
func (l *Lease) appendGuard(b []byte) []byte {
	b = appendDigits(appendDigits(append(append(b, 'L'), l.Token...), l.since), l.since+leaseTerm)
	return append(b, nobody+nobody+nobody+nobody...)
}

// slowToSend returns the leases that could lapse while their values are on the way. Renewals of the
// others would only queue behind their own fills.
func slowToSend(releases []Release) (leases []Lease) {
	for i := range releases {
		if releases[i].Record.Size() >= LargeSize {
			leases = append(leases, releases[i].Lease)
		}
	}
	return leases
}
