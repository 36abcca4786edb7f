package l2

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
)

// entriesPerPage is how many a check reads at most.
const entriesPerPage = 256

// Check is what an instance asks of one master, twice a second and whenever it is in doubt.
type Check struct {
	Place
	Query
	Flush bool // publish what is held, though it is not due

	// The master of the control record also takes these. While that one is away, another takes the Echo.
	Beat    *Pulse
	Renewal *Renewal
	Echo    []byte
}

// Query is the part of a Check that concerns the log.
type Query struct {
	Marks      []invalidation.Mark
	ReadFrom   int64 // the number of the entry after which to read; 0 for none
	KnownClaim int64 // Report.Claim, as of before the loss
}

// Verdict is what a log says of a mark.
type Verdict byte

// The verdicts, as lua/log.lua spells them.
const (
	Held      Verdict = 'h'
	Lost      Verdict = 'l'
	Forgotten Verdict = '?' // the log no longer reaches back so far, or has been begun again
)

// Report answers a Query.
type Report struct {
	Verdicts  []Verdict
	Head      invalidation.Mark // zero if the log is gone for good
	Published int64
	Term      int64
	Server    string // the same for as long as nothing can have been lost; "" if Redis does not tell
	Claimed   bool   // this instance is the first to find a loss, and so is to replay all that it has heard
	Claim     int64  // when the last instance did that
	HeldFor   time.Duration

	Page invalidation.Batch // what was read; zero if nothing
	Torn bool               // entries are missing from the middle of the stream
}

// Checked is the result of a Check.
type Checked struct {
	Log     *Report // nil if the log's slot is on its way to another master
	Control Control
	Members Members
}

// Check makes one round trip, past the queue and the breaker; and more if many control records are news.
func (s *Store) Check(ctx context.Context, check *Check) (checked Checked, err error) {
	log := s.logCall(check.mode(), check.Tag, check.Marks, digits(check.KnownClaim), hex(s.cfg.Self))
	page := command("xrange", s.logKey(check.Tag), check.ReadFrom, "+", "count", entriesPerPage)
	log.pinned, page.pinned = true, true
	log.once = check.Beat != nil && check.Beat.Known.Epoch == 0 // go-redis would retry a replica's refusal until it looked like a timeout
	calls := []*call{log}
	if check.ReadFrom != 0 {
		calls = append(calls, page)
	}
	var beat, renewal *call
	if check.Beat != nil {
		beat, renewal = s.beat(*check.Beat), s.renewal(check.Renewal)
		calls = append(calls, beat, renewal)
	} else if check.Echo != nil {
		calls = append(calls, &call{args: []any{"publish", s.Inbox(s.cfg.Self), check.Echo}})
	}

	p, sent := s.pipeAt(check.Addr), clock.Now()
	_ = p.express(ctx, calls...) // each has its own failure
	for _, c := range calls {
		if c.failure != nil && (!c.pinned || !s.Clustered() || !isRedirection(c.failure)) {
			return checked, c.failure
		}
	}
	if log.failure == nil && page.failure == nil {
		checked.Log = reportOf(log, page)
	} else {
		p.leaveHome(ctx, check.Tag, log.failure)
	}
	if beat != nil {
		checked.Members = s.membersOf(renewal.reply())
		checked.Control, err = s.controlFrom(ctx, beat, sent, check.Beat.NewEpoch)
	}
	return checked, err
}

func (c *Check) mode() string {
	switch {
	case c.Flush:
		return "flush"
	case c.Home:
		return "check"
	}
	return "check-former"
}

func reportOf(log, page *call) *Report {
	r := log.reply()
	report := &Report{
		Server: r.text(0), Head: r.mark(1), Published: r.number(3), Term: r.int(4),
		Verdicts: []Verdict(r.text(5)), Claimed: r.int(6) == 1, HeldFor: micros(r.int(7)), Claim: r.int(8),
	}
	if page.Cmd == nil {
		return report
	}
	for i := range page.reply() {
		entry := page.reply().list(i)
		id, _, _ := strings.Cut(entry.text(0), "-")
		number, _ := strconv.ParseInt(id, 10, 64)
		if i == 0 {
			report.Page.After = invalidation.Mark{Number: number, Token: invalidation.TokenOf(storedIn(entry))}
		} else if !report.Page.AppendStored(storedIn(entry)) || report.Page.Last().Number != number {
			report.Page, report.Torn = invalidation.Batch{}, true
			break
		}
	}
	return report
}
