package l2

import (
	"context"
	"slices"
)

// Starting a script costs Redis more than a usual lease or fill does. So those scripts take many keys, and
// outside a Cluster one call serves all the callers of a round trip.

// partScript is such a script.
type partScript struct {
	*script
	arity int  // the arguments of each key
	reads bool // it may return entries
}

// part is one key's share of such a call. The reply is a number if all goes as usual. Otherwise it is that
// number and an element for each part.
type part struct {
	key  string
	args [3]any
	size int    // as call.size
	sent func() // or nil

	call  *call
	index int
}

func (p *part) goBy(c *call, index int) {
	if p.call, p.index = c, index; p.sent != nil {
		c.onSent = append(c.onSent, p.sent)
	}
}

// gathered is the keys and arguments of a call that more parts can join.
type gathered struct {
	script     *partScript
	keys, args []any
}

func (g *gathered) add(p *part) {
	g.keys, g.args = append(g.keys, p.key), append(g.args, p.args[:g.script.arity]...)
}

func (g *gathered) compose(t *transport) *call {
	return &call{script: g.script.script, args: slices.Concat([]any{"evalsha", g.script.sha, len(g.keys)}, g.keys, []any{t.channel}, g.args)}
}

// callApart gives a part a call that no other shares.
func (s *Store) callApart(sc *partScript, p *part) *call {
	args := append(append(make([]any, 0, 8), "evalsha", sc.sha, 1, p.key, s.channel), p.args[:sc.arity]...)
	p.goBy(&call{script: sc.script, key: p.key, args: args, size: p.size, reads: sc.reads}, 0)
	return p.call
}

// doParts gives each part a call that has been sent or queued.
func (s *Store) doParts(ctx context.Context, sc *partScript, parts []part) {
	if p := &parts[0]; len(parts) == 1 && p.size < LargeSize && s.single.takeIdle(ctx) {
		if s.single.callHere(ctx, s.callApart(sc, p)) {
			return
		}
		p.call = nil
	}
	var apart []*call
	for i := range parts {
		if p := &parts[i]; s.Clustered() || p.size >= LargeSize {
			apart = append(apart, s.callApart(sc, p))
		}
	}
	if len(apart) < len(parts) {
		s.share(sc, parts)
	}
	s.enqueue(ctx, apart)
}

// share gives each part that has no call yet the one of its trip.
func (s *Store) share(sc *partScript, parts []part) {
	s.single.mu.Lock()
	defer s.single.mu.Unlock()
	for i := range parts {
		p := &parts[i]
		if p.call != nil {
			continue
		}
		c, g := join(s, reading, p.size, func(g *gathered) bool { return g.script == sc })
		if g == nil {
			g = &gathered{script: sc}
			c.composer, c.reads = g, sc.reads
		}
		p.goBy(c, len(g.keys))
		g.add(p)
	}
}

// await returns that number, which for a lease is the server's time, and the part's reply unless it is the usual one.
func (p *part) await(ctx context.Context) (now int64, unusual reply, err error) {
	if err = p.call.trip.wait(ctx); err == nil {
		err = p.call.Err()
	}
	if err != nil {
		return 0, nil, err
	}
	if now, allUsual := p.call.Val().(int64); allUsual {
		return now, nil, nil
	}
	all := p.call.reply()
	return all.int(0), all.list(1 + p.index), nil
}
