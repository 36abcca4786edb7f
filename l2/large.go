package l2

import "context"

const (
	// LargeSize is the size from which a value travels alone. lua/layout.lua has it too.
	LargeSize   = 128 << 10
	largeAtOnce = 2
	// maxEntry is two records of the largest value, with room for their tags.
	maxEntry = 33 << 20
)

// ExpectLargeValues gives heartbeats time to outwait another instance's large value, so that none opens the breaker.
func (t *transport) ExpectLargeValues(expect bool) { t.largeElsewhere.Store(expect) }

// newCheck returns a trip whose failure would count against the server.
func (t *transport) newCheck(calls ...*call) *trip {
	check := newTrip(calls...)
	if t.largeElsewhere.Load() {
		check.allowance = 8 << 20
	}
	return check
}

// sendLarge gives a call a round trip of its own. Only a Set, which has a deadline, waits for no turn.
func (p *pipe) sendLarge(c *call) {
	t := newTrip(c)
	c.trip, t.size = t, c.size
	if p.down() || !p.spawn(func() {
		if !c.once {
			_ = p.largeTurns.Acquire(context.Background(), 1) // every turn ends by its timeout
			defer p.largeTurns.Release(1)
		}
		if p.down() {
			t.finish(ErrDown)
			return
		}
		p.send(t, p.exchange, func() {})
	}) {
		t.finish(ErrDown)
	}
}
