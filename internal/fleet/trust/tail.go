package trust

import (
	"cmp"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
)

type (
	mark  = invalidation.Mark
	entry = invalidation.Entry
)

const (
	// onItsWay is how long a batch that has been published may take, before the stream is read in its place.
	onItsWay = 250 * time.Millisecond
	// lateMessage is how long a deposed master may go on being heard.
	lateMessage = 5 * time.Minute
	// mostTips is how many a read will look for. With more, a check comes first.
	mostTips = 8
)

// settled stands for the body of an entry that needs no replay.
var settled = invalidation.Unframed((&invalidation.Write{Action: invalidation.Begun}).Framed())

// Tail is what an instance remembers of one log. The zero Tail has yet to be examined, and remembers nothing.
type Tail struct {
	Span int64 // how many of the log's numbers it keeps entries for

	// chain is entries that follow each other. Its last is the cursor. Of its first only the mark is known.
	chain []entry
	// loose is entries that do not yet join the chain: own ones, and those heard after a gap.
	loose    map[mark]string
	after    map[mark]mark // to the loose entry that follows
	tips     []mark        // the loose entries for which no later one vouches
	looseAge int64         // the numbers that they have taken up

	// seenTo are entries whose loss is being made up for, or has been. A late message may yet name one.
	seenTo      map[mark]bool
	seenToUntil clock.Time

	// aside is entries from before a gap, for as long as a replica may lack them.
	aside      []entry
	asideUntil clock.Time

	server     string     // as of the last check that found nothing amiss
	claim      int64      // likewise
	vouched    int64      // the highest number that it found
	mixedUntil clock.Time // until then, the server before that one may still be heard

	futile   int   // checks in a row that have left no chain
	auditing bool  // the last check did find something, so the next asks about more
	restart  int64 // while there is no chain: the number from which to read a new one; 0 for the log's end

	expected   int64 // the cursor should reach this number...
	expectedBy clock.Time
}

// Step takes in an event.
func (t *Tail) Step(event Event, now clock.Time) (do Effects) {
	if now > t.asideUntil {
		t.aside = nil
	}
	event.apply(t, now, &do)
	if now > t.seenToUntil || int64(len(t.seenTo)) > 2*t.Span+mostTips {
		t.seenTo = nil
	}
	for _, e := range do.Lost {
		t.seeTo(e.Mark, now)
	}
	for _, m := range do.Mended {
		t.seeTo(m, now)
	}
	return do
}

func (t *Tail) seeTo(m mark, now clock.Time) {
	if t.seenTo == nil {
		t.seenTo = map[mark]bool{}
	}
	t.seenTo[m], t.seenToUntil = true, now.Add(lateMessage)
}

// Cursor is the last of the entries that are known without a gap. It is zero before the first check.
func (t *Tail) Cursor() invalidation.Mark {
	if len(t.chain) == 0 {
		return mark{}
	}
	return t.chain[len(t.chain)-1].Mark
}

// Marks stand for everything that is remembered. A read that finds them all may be believed, if examined is true.
func (t *Tail) Marks() (marks []invalidation.Mark, examined bool) {
	if len(t.chain) == 0 || len(t.tips) > mostTips {
		return nil, false
	}
	return append([]mark{t.Cursor()}, t.tips...), true
}

// Auditing reports whether the next check is needed to tell what has been lost.
func (t *Tail) Auditing() bool { return t.auditing || len(t.chain) == 0 }

// Tips are the marks to ask about with an append.
func (t *Tail) Tips() []invalidation.Mark { return slices.Clone(t.tips[:min(len(t.tips), mostTips)]) }

func (e Heard) apply(t *Tail, now clock.Time, do *Effects) {
	t.learn(e.Batch, do)
	if _, ahead := t.loose[e.Last()]; ahead { // a message has been lost, or comes from another history
		t.expected, t.expectedBy, do.Check = max(t.expected, e.Last().Number), now, true
	}
}

func (e Appended) apply(t *Tail, _ clock.Time, do *Effects) {
	t.learn(e.Batch, do)
	for _, earlier := range e.Follows {
		if t.knows(e.Last()) && earlier.Number < e.Last().Number {
			t.untip(earlier)
		}
	}
	_, apart := t.loose[e.Last()]
	do.Check = apart && e.After.Number <= t.Cursor().Number // the log has used a number again
}

func (Woken) apply(t *Tail, now clock.Time, do *Effects) { t.keepUp(now, do) }

func (t *Tail) behind() bool { return t.Cursor().Number < t.expected }

func (t *Tail) keepUp(now clock.Time, do *Effects) {
	switch {
	case !t.behind():
	case now >= t.expectedBy:
		do.Check = true
	default:
		do.WakeAt = t.expectedBy
	}
}

// learn remembers a batch's entries, and reports those that are new.
func (t *Tail) learn(b invalidation.Batch, do *Effects) {
	last := b.After
	for _, e := range b.Entries {
		if _, chained := t.find(e.Mark); !chained {
			if t.loose[e.Mark] == "" {
				do.News = append(do.News, e)
				if t.seenTo[e.Mark] {
					do.Found = append(do.Found, e.Mark)
				}
			}
			t.add(last, e, do)
		}
		last = e.Mark
	}
	t.join(do)
	t.trim()
}

func (t *Tail) add(last mark, e entry, do *Effects) {
	body, known := t.loose[e.Mark]
	if e.Body = cmp.Or(body, e.Body); last == t.Cursor() {
		t.extend(e, do)
		return
	}
	if t.loose == nil {
		t.loose, t.after = map[mark]string{}, map[mark]mark{}
	}
	if !t.knows(last) && !t.seenTo[last] {
		t.loose[last] = ""
	}
	if t.untip(last); !known {
		t.tips = append(t.tips, e.Mark)
	}
	if t.after[last] != e.Mark {
		t.looseAge += e.Number - last.Number
	}
	t.loose[e.Mark], t.after[last] = e.Body, e.Mark
}

func (t *Tail) extend(e entry, do *Effects) {
	if t.after[t.Cursor()] == e.Mark {
		t.looseAge -= e.Number - t.Cursor().Number
	}
	delete(t.after, t.Cursor())
	delete(t.loose, e.Mark)
	t.untip(e.Mark)
	t.chain = append(t.chain, e)
	t.settle(e.Mends(), do)
}

// join moves to the chain the loose entries that now follow it.
func (t *Tail) join(do *Effects) {
	for {
		next := t.after[t.Cursor()]
		body, found := t.loose[next]
		if !found {
			break
		}
		t.extend(entry{Mark: next, Body: body}, do)
	}
	if len(t.tips) == 0 { // what is left is from before the chain, which vouches for it
		t.loose, t.after, t.looseAge = nil, nil, 0
	}
}

// trim forgets the oldest entries. Should they be lost, so is a mark without a body.
func (t *Tail) trim() {
	for len(t.chain) > 1 && t.chain[0].Number < t.Cursor().Number-t.Span {
		t.chain[0], t.chain[1].Body, t.chain = entry{}, "", t.chain[1:]
	}
	if t.looseAge > t.Span {
		t.loose, t.after, t.looseAge = map[mark]string{}, map[mark]mark{}, 0
		for _, tip := range t.tips {
			t.loose[tip] = ""
		}
	}
}

// settle notes that entries have been replayed. Only the chain is believed about that, since it then has the
// replay, which is remembered in their place.
func (t *Tail) settle(marks []mark, do *Effects) {
	for _, m := range marks {
		if i, chained := t.find(m); chained {
			t.chain[i].Body = settled
		} else if _, loose := t.loose[m]; loose {
			t.loose[m] = settled
		}
	}
	do.Mended = append(do.Mended, marks...)
}

func (t *Tail) find(m mark) (index int, chained bool) {
	if m.Number > t.Cursor().Number {
		return 0, false
	}
	index, chained = slices.BinarySearchFunc(t.chain, m.Number, func(e entry, n int64) int { return cmp.Compare(e.Number, n) })
	return index, chained && t.chain[index].Mark == m
}

func (t *Tail) knows(m mark) bool {
	_, chained := t.find(m)
	_, loose := t.loose[m]
	return chained || loose
}

func (t *Tail) untip(m mark) {
	if i := slices.Index(t.tips, m); i >= 0 {
		t.tips = slices.Delete(t.tips, i, i+1)
	}
}
