package trust

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/outbox"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// A fleet as small as can be explored whole: real Tails and Outboxes, on servers that do what lua/log.lua does.

// server is one life of a master. A failover makes another, from a part of its history.
type server struct {
	id       int
	history  []entry // everything that it has applied
	first    int     // the part of that which the log still has begins here
	claimant *instance
}

func (s *server) head() mark { return s.history[len(s.history)-1].Mark }

func (s *server) append(w invalidation.Write) invalidation.Batch {
	b := invalidation.Batch{After: s.head()}
	b.Entries = []entry{invalidation.After(b.After, uint64(s.id), invalidation.Unframed(w.Framed()))}
	s.history = append(s.history, b.Entries...)
	return b
}

func (s *server) verdict(m mark) l2.Verdict {
	switch log := s.history[s.first:]; {
	case slices.ContainsFunc(log, func(e entry) bool { return e.Mark == m }):
		return l2.Held
	case m.Number < log[0].Number:
		return l2.Forgotten
	}
	return l2.Lost
}

func (s *server) lacks(m mark) bool { return s.verdict(m) != l2.Held }

func (s *server) invalidated(key string) bool {
	return slices.ContainsFunc(s.history, func(e entry) bool { return keyOf(e) == key })
}

func keyOf(e entry) string {
	if w, _ := e.Write(); w.Action == invalidation.Changed {
		return w.Texts[0]
	}
	return ""
}

func (s *server) answer(q l2.Query, to *instance, tellsID bool) l2.Report {
	r := l2.Report{Head: s.head(), Published: s.head().Number}
	if tellsID {
		r.Server = fmt.Sprint(s.id)
	}
	for _, m := range q.Marks {
		r.Verdicts = append(r.Verdicts, s.verdict(m))
	}
	if slices.ContainsFunc(q.Marks, s.lacks) && s.claimant == nil {
		s.claimant = to
	}
	r.Claimed = s.claimant == to
	log := s.history[s.first:]
	if i := slices.IndexFunc(log, func(e entry) bool { return e.Number >= q.ReadFrom }); q.ReadFrom != 0 && i >= 0 {
		r.Page = invalidation.Batch{After: log[i].Mark, Entries: slices.Clone(log[i+1:])}
	}
	return r
}

type instance struct {
	id     uint64
	dead   bool
	tails  []Tail // by master
	outbox outbox.Outbox
	owes   map[mark]outbox.Turn // what the outbox has, to tell states apart
	knows  map[string]int       // the keys whose writes it has made or heard, to their masters
	inbox  []letter             // on their way to it; any may come next, or never
}

// letter is a message or a reply.
type letter struct {
	master int
	event  Event
}

func (i *instance) checking(master int) bool {
	return slices.ContainsFunc(i.inbox, func(l letter) bool { _, is := l.event.(Checked); return is && l.master == master })
}

type fleet struct {
	bounds
	now       clock.Time
	masters   [][]*server // the master, then the one that it has deposed, if that still answers
	instances []*instance
	servers   int
	written   int
	replayed  int
	harmed    bool // a server has been replaced, or cannot show that it has not
	spoilt    bool // an epoch has been ended
}

// bounds are the size of a fleet, and how many of each action are left.
type bounds struct {
	instanceCount, masterCount int
	span                       int64
	secretive, deposing        bool // servers do not tell their id; an old master goes on answering

	writes, failovers, evictions, trims, crashes, joins, checks, deliveries int
}

func newFleet(b bounds) *fleet {
	f := &fleet{bounds: b, now: 1}
	for master := range b.masterCount {
		f.masters = append(f.masters, []*server{f.newServer([]entry{{Mark: mark{Number: 100, Token: uint64(90 + master)}, Body: settled}}, 0)})
	}
	for range b.instanceCount {
		f.join()
	}
	return f
}

func (f *fleet) newServer(history []entry, first int) *server {
	f.servers++
	return &server{id: f.servers, history: history, first: first}
}

func (f *fleet) join() {
	i := &instance{id: uint64(len(f.instances) + 1), owes: map[mark]outbox.Turn{}, knows: map[string]int{}}
	f.instances = append(f.instances, i)
	for master, servers := range f.masters {
		i.tails = append(i.tails, Tail{Span: f.span})
		f.step(i, f.ask(i, master, servers[0]))
	}
}

func (f *fleet) live() []*instance {
	return slices.DeleteFunc(slices.Clone(f.instances), func(i *instance) bool { return i.dead })
}

func (f *fleet) ask(i *instance, master int, s *server) letter {
	q := i.tails[master].Query(f.now)
	return letter{master, Checked{q, s.answer(q, i, !f.secretive)}}
}

// write appends, and returns the reply.
func (f *fleet) write(i *instance, master int, s *server, w invalidation.Write) letter {
	w.Origin = i.id
	follows := slices.DeleteFunc(i.tails[master].Tips(), s.lacks)
	b := s.append(w)
	for _, other := range f.live() {
		if other != i {
			other.inbox = append(other.inbox, letter{master, Heard{b}})
		}
	}
	return letter{master, Appended{b, follows}}
}

func changed(key string) invalidation.Write {
	return invalidation.Write{Action: invalidation.Changed, Cache: "c", Texts: []string{key}}
}

// step performs a Tail's effects, as package fleet does.
func (f *fleet) step(i *instance, l letter) Effects {
	adrift := len(i.tails[l.master].tips) > 0
	do := i.tails[l.master].Step(l.event, f.now)
	// An entry that never joined the chain may be from any server, so a log that cannot tell has it replayed.
	f.harmed = f.harmed || (adrift && len(do.Lost) > 0 && f.masters[l.master][0].first > 0)
	for _, e := range do.News {
		if key := keyOf(e); key != "" {
			i.knows[key] = l.master
		}
	}
	var lost []outbox.Lost
	for _, e := range do.Lost {
		w, unknown := e.Write()
		one := outbox.Lost{Mark: e.Mark, Turn: outbox.TurnFor(unknown == nil, do.Claimed || w.Origin == i.id)}
		if key := keyOf(e); key != "" {
			one.Keys = []outbox.Invalidation{{Change: l2.Change{Cache: "c", Text: key}}}
		} else if unknown != nil {
			one.Spoilt = 1
		}
		lost, i.owes[e.Mark] = append(lost, one), one.Turn
	}
	i.outbox.Found(do.Found)
	i.outbox.AddLost(fmt.Sprint(l.master), lost, f.now, 0)
	i.outbox.Mended(do.Mended, f.now)
	for _, m := range do.Mended {
		delete(i.owes, m)
	}
	return do
}

// only reaches one master.
type only int

func (master only) Route(r outbox.Route) bool { return r.Log == "" || r.Log == fmt.Sprint(int(master)) }
func (only) Key(*outbox.Invalidation) bool    { return true }

func (only) RouteOf(*outbox.Invalidation) outbox.Route { return outbox.Route{} }

// deliver replays what is due within a time.
func (f *fleet) deliver(i *instance, master int, s *server, within time.Duration) (any bool) {
	due, found := i.outbox.Due(100, f.now.Add(within), only(master))
	if !found {
		return false
	}
	for _, key := range due.Keys {
		f.replayed++
		f.step(i, f.write(i, master, s, changed(key.Text)))
	}
	f.spoilt = f.spoilt || due.Spoilt != 0
	mended := invalidation.Write{Action: invalidation.Mended}
	for _, m := range due.Mends {
		mended.Texts = append(mended.Texts, m.Text())
	}
	f.step(i, f.write(i, master, s, mended))
	i.outbox.Delivered(due)
	return true
}

// settle lets the faults end. Nothing that is on its way arrives but replies, so checks must do it all.
func (f *fleet) settle() (calm bool) {
	checkAll := func() (busy bool) {
		for _, i := range f.live() {
			for _, l := range slices.Clone(i.inbox) {
				if _, message := l.event.(Heard); !message {
					f.step(i, l)
				}
			}
			i.inbox = nil
			for master, servers := range f.masters {
				do := f.step(i, f.ask(i, master, servers[0]))
				busy = busy || do.Check || do.WakeAt != 0
			}
		}
		return busy
	}
	deliverOne := func() bool {
		for _, within := range []time.Duration{-time.Minute, 0, time.Minute} {
			for _, i := range f.live() {
				for master, servers := range f.masters {
					if within != time.Minute && f.owesOnlyUnknown(i) {
						continue
					}
					if f.deliver(i, master, servers[0], within) {
						return true
					}
				}
			}
		}
		return false
	}
	for range 100 {
		if f.now = f.now.Add(time.Second); !checkAll() && !deliverOne() {
			return true
		}
	}
	return false
}

// owesOnlyUnknown is true of an instance that waits longest: its patience outlasts every other's.
func (f *fleet) owesOnlyUnknown(i *instance) bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(i.owes)), func(turn outbox.Turn) bool { return turn != outbox.IfNobodyCan })
}

// String is the same for two fleets only if they would go on alike.
func (f *fleet) String() string {
	var b strings.Builder
	fmt.Fprint(&b, f.bounds, f.harmed, f.spoilt, f.replayed > 0)
	for _, s := range slices.Concat(f.masters...) {
		fmt.Fprint(&b, s.id, s.history, s.first, slices.Index(f.instances, s.claimant))
	}
	for _, i := range f.live() {
		var inbox []string
		for _, l := range i.inbox {
			inbox = append(inbox, fmt.Sprint(l))
		}
		slices.Sort(inbox)
		fmt.Fprint(&b, i.id, i.tails, i.owes, i.knows, inbox)
	}
	return b.String()
}
