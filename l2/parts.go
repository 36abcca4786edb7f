package l2

import (
	"context"
	"slices"
)

// Starting a script costs Redis more than a usual lease or fill does. So those scripts take many keys, and
// outside a Cluster one call serves all the callers of a round trip.

// partScript is such a script. One that stores no records may return them.
type partScript struct {
	*script
	storesRecords bool
}

// part is one key's share of such a call. Its reply is the element after the server's time and the earlier parts'.
type part struct {
	key    string
	record []byte // if the script stores records
	fields string // the rest, packed as the script says
	size   int    // as call.size

	call  *call
	index int
}

// sharedCall is the parts of a call that is still queued.
type sharedCall struct {
	script *partScript
	parts  []*part
}

func (s *Store) callOf(sc *partScript, parts ...*part) *call {
	args := append(make([]any, 0, 4+3*len(parts)), "evalsha", sc.sha, len(parts))
	for _, p := range parts {
		args = append(args, p.key)
	}
	args = append(args, s.channel)
	for _, p := range parts {
		if sc.storesRecords {
			args = append(args, p.record)
		}
		args = append(args, p.fields)
	}
	return &call{script: sc.script, key: parts[0].key, keys: len(parts), args: args, size: parts[0].size, verified: !sc.storesRecords}
}

// doParts returns when each part has its reply or has failed.
func (s *Store) doParts(ctx context.Context, sc *partScript, parts []part) {
	var apart []*call
	lone := len(parts) == 1 && s.single.idle()
	for i := range parts {
		if p := &parts[i]; lone || s.Clustered() || p.size >= LargeSize {
			p.call = s.callOf(sc, p)
			apart = append(apart, p.call)
		}
	}
	if len(apart) < len(parts) {
		s.share(sc, parts)
	}
	if len(apart) > 0 {
		_ = s.do(ctx, apart...) // each has its own failure
	}
}

func (s *Store) share(sc *partScript, parts []part) {
	pipe := s.single
	pipe.mu.Lock()
	defer pipe.mu.Unlock()
	for i := range parts {
		p := &parts[i]
		if p.call != nil {
			continue
		}
		t := pipe.open(reading)
		at := slices.IndexFunc(t.calls, func(c *call) bool { return c.shared != nil && c.shared.script == sc })
		if at < 0 {
			shared := &sharedCall{script: sc}
			compose := func() *call { return s.callOf(sc, shared.parts...) }
			at, t.calls = len(t.calls), append(t.calls, &call{trip: t, shared: shared, compose: compose, verified: !sc.storesRecords})
		} else {
			t.merged++
		}
		c := t.calls[at]
		p.call, p.index = c, len(c.shared.parts)
		c.shared.parts, c.size, t.size = append(c.shared.parts, p), c.size+p.size, t.size+p.size
	}
}

// await returns the server's time, and the part's reply unless it is the usual one.
func (p *part) await(ctx context.Context) (now int64, unusual reply, err error) {
	if err = p.call.trip.wait(ctx); err == nil {
		err = p.call.Err()
	}
	if err != nil {
		return 0, nil, err
	}
	all := p.call.reply()
	return all.int(0), all.list(1 + p.index), nil
}
