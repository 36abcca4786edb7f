package l2

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/chance"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
)

// Each master keeps a log of the writes made on it. A round trip changes keys first and appends second, and
// reads first and looks for its owner's marks second. So if the log has an entry, the master has its change.

// ErrBehind means that what was read must not be used before its master has been checked, or that the
// control record must be restored first.
var ErrBehind = errors.New("the Redis server and this instance disagree about past writes")

var errNoLog = errors.New("the master has no slot for its log")

// FirstLog is the hash tag of the log of a server that is no Cluster, and of one master in any that is.
const FirstLog = "0"

// Log is what the Store's owner remembers of one log. Its methods must not block.
type Log interface {
	Tag() string
	// Marks are those that a read must find. While examined is false, no read is believed.
	Marks() (marks []invalidation.Mark, examined bool)
	// Missed says that a read did not find them.
	Missed()
	// Tips are the marks that an append asks about, so that its own entries can stand for them.
	Tips() []invalidation.Mark
	// Appended says that Redis has taken entries. It comes before their writer is told.
	Appended(Appended)
}

// Appended is the result of an append.
type Appended struct {
	invalidation.Batch
	Follows []invalidation.Mark // the tips that the log had
	Held    bool                // the entries are unpublished, and this instance is to have them published...
	HeldFor time.Duration       // ...after this long
}

func (t *transport) logKey(tag string) string { return t.internalKey("log:{" + tag + "}") }

func (t *transport) termKey(tag string) string { return t.internalKey("term:{" + tag + "}") }

func (t *transport) logCall(mode, tag string, marks []invalidation.Mark, more ...string) *call {
	const saltSize = 5
	salt := binary.BigEndian.AppendUint64(nil, chance.Draw.Uint64())[:saltSize]
	args := append(make([]any, 0, 6+2*len(marks)+len(more)), mode, t.channel, tag, salt, t.members.Load(), len(marks))
	for _, mark := range marks {
		args = append(args, digits(mark.Number), binary.BigEndian.AppendUint64(nil, mark.Token))
	}
	for _, arg := range more {
		args = append(args, arg)
	}
	return logScript.call([]string{t.logKey(tag), t.termKey(tag)}, args...)
}

// ending is the commands with which a round trip ends.
type ending struct {
	home     string // the tag of the log that takes the entries; "" if the master has none
	logs     []Log
	append   *call
	framed   []string
	tips     []invalidation.Mark
	searches []search
	unsure   bool // the reads cannot be believed, whatever is found
}

// queueEnding adds what the calls need. An owner that keeps no logs only reads, and believes what it reads.
func (p *pipe) queueEnding(ctx context.Context, batch redis.Pipeliner, t *trip, calls []*call) (e ending) {
	reads, writes := false, false
	for _, c := range calls {
		reads, writes = reads || c.needsMarks(), writes || c.write != nil
	}
	if p.cfg.Logs == nil || (!reads && !writes) {
		return e
	}
	if e.home = p.home(); e.home == "" {
		e.unsure = reads
		return e
	}
	e.logs = p.cfg.Logs(p.master, e.home)
	if writes {
		e.framed, e.tips = frame(calls, p.cfg.Self), e.logs[0].Tips()
		e.append = p.logCall("append", e.home, e.tips, e.framed...)
		p.push(ctx, batch, t, e.append)
	}
	for i := 0; reads && i < len(e.logs); i++ {
		marks, examined := e.logs[i].Marks()
		e.unsure = e.unsure || !examined
		glance := i == 0 && len(marks) == 1 && p.stillness.quietAt(marks[0], t.began) && t.direct() && !writes
		for _, mark := range marks {
			s := p.searchFor(e.logs[i], mark, glance)
			p.push(ctx, batch, t, s.call)
			e.searches = append(e.searches, s)
		}
	}
	return e
}

// frame packs the calls' writes into entries.
func frame(calls []*call, origin uint64) (framed []string) {
	var open *invalidation.Write
	for _, c := range calls {
		if c.write == nil {
			continue
		}
		for rest := *c.write; ; {
			if open != nil {
				if taken := open.Take(&rest); taken == len(rest.Texts) {
					break
				} else if taken > 0 {
					rest.Texts = rest.Texts[taken:]
				}
				framed = append(framed, open.Framed())
			}
			open = new(rest)
			open.Origin, open.Texts = origin, nil
		}
	}
	return append(framed, open.Framed())
}

// finish tells the logs what came of the ending. An error means that it must be made again.
func (p *pipe) finish(ctx context.Context, t *trip, e *ending, calls []*call) error {
	var failure error
	if e.append != nil {
		if failure = e.append.Err(); failure == nil {
			failure = e.appended(calls)
		}
	}
	behind := e.unsure
	for _, s := range e.searches {
		switch {
		case isRedirection(s.Err()) && s.log == e.logs[0]:
			failure = s.Err()
		case s.found():
		case s.glance:
			failure = errLogMoved
		default:
			behind = true
			s.log.Missed()
		}
	}
	switch {
	case failure == nil && behind:
		t.behind = ErrBehind
	case errors.Is(failure, errLogMoved):
		p.stillness.movedAt.Store(int64(clock.Now()))
		for _, c := range calls { // a lease is not asked for again: only an entry that came in its place is read again
			c.unchecked = c.unchecked || c.script != nil
		}
	case isRedirection(failure):
		p.leaveHome(ctx, e.home, failure)
	case lacksScript(failure):
		p.loaded.Clear()
	}
	return failure
}

// storedIn is the value of an entry in XRANGE's reply.
func storedIn(entry reply) string { return entry.list(1).text(1) }

func (e *ending) appended(calls []*call) error {
	const fixed = 16 + 8 + 8 + 16 + 1 // the mark before, the new token, the time held, and whether this writer was the first
	r, _ := e.append.Val().(string)
	if len(r) < fixed {
		return fmt.Errorf("the log's script has answered %q", r)
	}
	a := Appended{HeldFor: micros(numberOf(r[32:48]))}
	a.After, a.Held = invalidation.Mark{Number: numberOf(r[:16]), Token: invalidation.TokenOf(r[16:])}, a.HeldFor > 0 && r[48] == '1'
	for _, framed := range e.framed {
		a.Entries = append(a.Entries, invalidation.After(a.Last(), invalidation.TokenOf(r[24:]), invalidation.Unframed(framed)))
	}
	for i, verdict := range []byte(r[fixed:]) {
		if Verdict(verdict) == Held {
			a.Follows = append(a.Follows, e.tips[i])
		}
	}
	for _, c := range calls {
		if a.HeldFor > 0 && c.script == invalidateScript && c.reply().int(2) == 1 { // somebody waits for the key
			a.Held, a.HeldFor = true, 0
		}
	}
	e.logs[0].Appended(a)
	return nil
}

// Mend tells the fleet, through a log's master, that entries need no replay.
func (s *Store) Mend(ctx context.Context, tag string, marks ...invalidation.Mark) error {
	w := &invalidation.Write{Action: invalidation.Mended}
	for _, mark := range marks {
		w.Texts = append(w.Texts, mark.Text())
	}
	return s.do(ctx, &call{Cmd: redis.NewCmd(ctx), key: s.logKey(tag), write: w, lane: writing, ran: true})
}
