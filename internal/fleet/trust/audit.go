package trust

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

// Asking the log what it still has. Each check stands alone, so the server may change between any two.

const (
	tipsPerCheck = 256
	// mostFutile ends the hurry with a server that evicts its log as soon as that is begun.
	mostFutile = 5
	// lookBack is how much of a log is read by an instance that has lost its place, to learn what has been replayed.
	lookBack = 4096
)

// Query is what the next check is to ask.
func (t *Tail) Query(now clock.Time) (q l2.Query) {
	q.KnownClaim, q.Marks = t.claim, slices.Clone(t.tips[:min(len(t.tips), tipsPerCheck)])
	// An audit asks ever further apart, so that each check leaves a fifth of the lost entries at most.
	for back := 0; back < len(t.chain) && (back == 0 || t.auditing); back += 1 + back/4 {
		q.Marks = append(q.Marks, t.chain[len(t.chain)-1-back].Mark)
	}
	switch {
	case len(t.chain) == 0:
		q.ReadFrom = t.restart
	case t.behind() && now >= t.expectedBy:
		q.ReadFrom = t.Cursor().Number
	}
	return q
}

func (c Checked) apply(t *Tail, now clock.Time, do *Effects) {
	t.auditing = false
	for i, m := range c.Marks {
		at, chained := t.find(m)
		vouchedFor := chained && at < len(t.chain)-1
		t.auditing = t.auditing || c.Verdicts[i] == l2.Lost || (c.Verdicts[i] == l2.Forgotten && !vouchedFor)
	}
	if t.auditing {
		t.giveUp(c, now, do)
	} else {
		t.vouch(c, now, do)
	}
	if c.Torn {
		t.chain, t.restart = nil, 0
	}
	t.read(c, do)

	if t.expected = min(t.expected, c.Head.Number); !t.behind() {
		t.expected, t.expectedBy = c.Published, now.Add(onItsWay)
	}
	t.keepUp(now, do)
	_, examined := t.Marks()
	if t.futile++; len(t.chain) > 0 {
		t.futile = 0
	}
	do.Check = (do.Check || t.auditing || !examined) && t.futile < mostFutile
}

// vouch lets the last of the marks that one server has stand for the others.
func (t *Tail) vouch(c Checked, now clock.Time, do *Effects) {
	var held []mark
	for i, m := range c.Marks {
		if c.Verdicts[i] == l2.Held && t.knows(m) {
			held = append(held, m)
		}
	}
	t.claim = c.Claim
	if len(held) > 0 {
		last := slices.MaxFunc(held, byNumber)
		t.tips = slices.DeleteFunc(t.tips, func(tip mark) bool { return tip != last && slices.Contains(held, tip) })
		t.join(do)
	}
	if held = slices.DeleteFunc(held, func(m mark) bool { _, chained := t.find(m); return !chained }); len(held) > 0 {
		t.vouched = slices.MaxFunc(held, byNumber).Number
	} else if len(t.chain) > 0 { // nothing shows that this server has the chain
		return
	}
	if t.server != "" && t.server != c.Server {
		t.mixedUntil = now.Add(lateMessage)
	}
	t.server = c.Server
}

// giveUp takes out what the log does not have.
func (t *Tail) giveUp(c Checked, now clock.Time, do *Effects) {
	var loose []entry
	cut, chainLost := len(t.chain), false
	for i, m := range c.Marks {
		body, isLoose := t.loose[m]
		at, chained := t.find(m)
		switch verdict := c.Verdicts[i]; {
		case verdict == l2.Held:
		case isLoose:
			if delete(t.loose, m); verdict == l2.Lost || body != "" {
				loose = append(loose, entry{Mark: m, Body: body})
			}
		case chained && verdict == l2.Lost:
			cut, chainLost = min(cut, at), true
		case chained && at == len(t.chain)-1:
			cut = 0
		}
	}
	switch {
	case chainLost:
		do.Lost = slices.Clone(t.chain[cut:])
		if cut == 0 { // the log parted from the chain before its first entry, and may have grown since
			t.restart = max(min(c.Head.Number, t.chain[0].Number)-lookBack, 1)
		}
	case cut == len(t.chain):
	case c.Server != "" && c.Server == t.server:
		do.Lost, t.restart = t.setAside(now), 0
	default: // the log cannot tell
		do.Lost, t.restart = slices.Concat(t.aside, t.chain[1:]), max(c.Head.Number-lookBack, 1)
		t.aside = nil
	}
	t.chain = t.chain[:cut]
	t.vouched = min(t.vouched, t.Cursor().Number)
	slices.SortFunc(loose, func(a, b entry) int { return byNumber(a.Mark, b.Mark) })
	do.Lost, do.Claimed = append(do.Lost, loose...), c.Claimed
	t.tips = slices.SortedFunc(maps.Keys(t.loose), byNumber) // whichever vouched for them may be among the lost
}

// setAside is for a log that has only been trimmed or evicted, so that its end stands for the chain. It returns
// the entries that may have come from the server before, and that this one was never asked about.
func (t *Tail) setAside(now clock.Time) (unsure []entry) {
	for _, e := range t.chain[1:] {
		if now < t.mixedUntil && e.Number > t.vouched {
			unsure = append(unsure, e)
		} else {
			t.aside = append(t.aside, e)
		}
	}
	const unit = 64 // bytes to a number
	first := len(t.aside)
	for room := t.Span; first > 0 && room > 0; first-- {
		room -= 1 + int64(len(t.aside[first-1].Body))/unit
	}
	t.aside, t.asideUntil = slices.Clone(t.aside[first:]), now.Add(lateMessage)
	return unsure
}

// read takes in a page of the stream, which begins a new chain if there is none.
func (t *Tail) read(c Checked, do *Effects) {
	if len(t.chain) == 0 {
		first := c.Page.After
		if t.restart == 0 {
			first = c.Head
		}
		if t.auditing && t.restart != 0 {
			return
		}
		if first == (mark{}) {
			t.restart = max(c.Head.Number-lookBack, 1)
			return
		}
		t.extend(entry{Mark: t.earliestBefore(first)}, do)
		t.join(do)
		t.expected, t.expectedBy, do.Gap = c.Head.Number, 0, true
	}
	if c.Page.After == t.Cursor() || t.knows(c.Page.After) {
		t.learn(c.Page, do)
	}
	t.join(do)
}

// earliestBefore follows the loose entries back from a mark, so that a chain which begins there has them all.
func (t *Tail) earliestBefore(m mark) mark {
	before := map[mark]mark{}
	for earlier, later := range t.after {
		before[later] = earlier
	}
	for t.loose[m] != "" && before[m] != (mark{}) {
		m = before[m]
	}
	return m
}

func byNumber(a, b mark) int {
	return cmp.Or(cmp.Compare(a.Number, b.Number), cmp.Compare(a.Token, b.Token))
}
