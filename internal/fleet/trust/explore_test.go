package trust

import (
	"fmt"
	"hash/maphash"
	"os"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

type action struct {
	name string
	do   func()
}

// actions are all that can happen next.
func (f *fleet) actions() (all []action) {
	add := func(budget *int, do func(), name ...any) {
		if budget == nil || *budget > 0 {
			all = append(all, action{strings.TrimSpace(fmt.Sprintln(name...)), func() {
				if budget != nil {
					*budget--
				}
				do()
			}})
		}
	}
	for _, i := range f.live() {
		for n, l := range i.inbox {
			add(nil, func() { i.inbox = slices.Delete(i.inbox, n, n+1); f.step(i, l) }, i.id, "gets its letter", n)
		}
		for master, servers := range f.masters {
			for _, s := range servers {
				add(&f.writes, func() {
					f.written++
					i.inbox = append(i.inbox, f.write(i, master, s, changed(fmt.Sprint("key", f.written))))
				}, i.id, "writes on server", s.id)
				if !i.checking(master) {
					add(&f.checks, func() { i.inbox = append(i.inbox, f.ask(i, master, s)) }, i.id, "checks server", s.id)
				}
				if i.outbox.Len() > 0 {
					add(&f.deliveries, func() { f.deliver(i, master, s, time.Second) }, i.id, "replays to server", s.id)
				}
			}
		}
		add(&f.crashes, func() { i.dead = true }, i.id, "crashes")
	}
	add(&f.joins, f.join, "an instance starts")
	for master, servers := range f.masters {
		s := servers[0]
		for kept := range s.history {
			add(&f.failovers, func() { f.failOver(master, kept+1) }, "server", s.id, "is replaced by one with entries:", kept+1)
		}
		if len(s.history)-s.first > 1 {
			add(&f.trims, func() { s.first, f.harmed = len(s.history)-1, f.harmed || f.secretive }, "server", s.id, "trims its log")
		}
		add(&f.evictions, func() {
			s.history = append(s.history, entry{Mark: mark{Number: 10_000 * int64(len(s.history)), Token: uint64(s.id)}, Body: settled})
			s.first, f.harmed = len(s.history)-1, f.harmed || f.secretive
		}, "server", s.id, "evicts its log")
	}
	return all
}

func (f *fleet) failOver(master, kept int) {
	old := f.masters[master][0]
	first := min(old.first, kept-1)
	f.masters[master], f.harmed = []*server{f.newServer(slices.Clone(old.history[:kept]), first)}, true
	if f.deposing {
		f.masters[master] = append(f.masters[master], old)
	}
}

// wrongRead finds a read that would be believed, of a key whose write its instance knows of and its server lacks.
func (f *fleet) wrongRead() string {
	for _, i := range f.live() {
		for key, master := range i.knows {
			marks, examined := i.tails[master].Marks()
			owed := i.outbox.Covers("c", key, false).Invalid
			for _, s := range f.masters[master] {
				if examined && !owed && !slices.ContainsFunc(marks, s.lacks) && !s.invalidated(key) && !f.spoilt && !f.owesUnknown(i) {
					return fmt.Sprint(i.id, " believes the old value of ", key, " on server ", s.id)
				}
			}
		}
	}
	return ""
}

// owesUnknown is true while an instance waits for another to remember what it has forgotten.
func (f *fleet) owesUnknown(i *instance) bool { return f.span < roomy && len(i.owes) > 0 }

// wrongEnd lets the fleet settle, and finds a write that stays lost or a cost that had no cause.
func (f *fleet) wrongEnd(b bounds) string {
	if !f.settle() {
		return "the fleet never settles"
	}
	for _, i := range f.live() {
		for key, master := range i.knows {
			if !f.masters[master][0].invalidated(key) && !f.spoilt {
				return fmt.Sprint(key, " stays lost, though ", i.id, " knew of its write")
			}
		}
		for master, servers := range f.masters {
			if i.tails[master].Cursor() != servers[0].head() || i.outbox.Len() > 0 {
				return fmt.Sprint(i.id, " never catches up")
			}
		}
	}
	switch everyWriteRemembered := f.crashes == b.crashes && f.evictions == b.evictions && f.trims == b.trims && f.span == roomy; {
	case f.spoilt && everyWriteRemembered:
		return "the caches are cleared, though each lost write is known to its writer"
	case !f.harmed && (f.spoilt || f.replayed > 0):
		return "something is replayed, though nothing can have been lost"
	}
	return ""
}

// explore tries every order of the actions that the bounds allow. It returns the shortest that goes wrong.
func explore(b bounds) (states int, story string) {
	replay := func(path []uint8) (f *fleet, names []string) {
		f = newFleet(b)
		for _, n := range path {
			a := f.actions()[n]
			a.do()
			names = append(names, a.name)
		}
		return f, names
	}
	seed, seen := maphash.MakeSeed(), map[uint64]bool{}
	for queue := [][]uint8{nil}; len(queue) > 0; queue = queue[1:] {
		f, names := replay(queue[0])
		state := maphash.String(seed, f.String())
		if seen[state] {
			continue
		}
		seen[state] = true
		for n := range f.actions() {
			queue = append(queue, append(slices.Clone(queue[0]), uint8(n)))
		}
		wrong := f.wrongRead()
		if wrong == "" {
			wrong = f.wrongEnd(b)
		}
		if wrong != "" {
			return len(seen), strings.Join(append(names, wrong), "\n")
		}
	}
	return len(seen), ""
}

const roomy = 1 << 20

// EXPLORE=wide adds an action or two of each kind, and takes minutes.
var _ = DescribeTable("In every order of loss, failover and delivery, no known write is undone, and nothing else is paid for",
	func(b, wider bounds) {
		if os.Getenv("EXPLORE") == "wide" {
			b = wider
		}
		if b.span == 0 {
			b.span = roomy
		}
		states, story := explore(b)
		AddReportEntry("states", states, ReportEntryVisibilityFailureOrVerbose)
		Expect(story).To(BeEmpty())
		Expect(states).To(BeNumerically(">", 100))
	},
	Entry("with a replica that lags",
		bounds{instanceCount: 2, masterCount: 1, writes: 2, failovers: 1},
		bounds{instanceCount: 2, masterCount: 1, writes: 2, failovers: 1, checks: 2, deliveries: 1}),
	Entry("with a deposed master that still takes writes",
		bounds{instanceCount: 2, masterCount: 1, deposing: true, writes: 2, failovers: 1},
		bounds{instanceCount: 2, masterCount: 1, deposing: true, writes: 2, failovers: 1, checks: 2}),
	Entry("with one instance between two masters",
		bounds{instanceCount: 1, masterCount: 1, deposing: true, writes: 2, failovers: 1, checks: 2},
		bounds{instanceCount: 1, masterCount: 1, deposing: true, writes: 3, failovers: 1, checks: 3, deliveries: 1}),
	Entry("with a second failover that loses the replay",
		bounds{instanceCount: 1, masterCount: 1, writes: 1, failovers: 2, checks: 1, deliveries: 1},
		bounds{instanceCount: 2, masterCount: 1, writes: 1, failovers: 2, checks: 3, deliveries: 1}),
	Entry("with instances that start and crash",
		bounds{instanceCount: 1, masterCount: 1, writes: 2, failovers: 1, joins: 1, crashes: 1},
		bounds{instanceCount: 2, masterCount: 1, writes: 2, failovers: 1, joins: 1, crashes: 1}),
	Entry("with a log that is trimmed or evicted",
		bounds{instanceCount: 2, masterCount: 1, writes: 1, failovers: 1, trims: 1, evictions: 1},
		bounds{instanceCount: 2, masterCount: 1, writes: 2, failovers: 1, trims: 1, evictions: 1, checks: 1}),
	Entry("with a reply that outlives its server, whose successor evicts the log",
		bounds{instanceCount: 1, masterCount: 1, writes: 1, failovers: 1, evictions: 1, checks: 1},
		bounds{instanceCount: 1, masterCount: 1, writes: 2, failovers: 1, evictions: 1, checks: 2, deliveries: 1}),
	Entry("with servers that do not tell who they are",
		bounds{instanceCount: 1, masterCount: 1, secretive: true, deposing: true, writes: 2, failovers: 1, evictions: 1},
		bounds{instanceCount: 2, masterCount: 1, secretive: true, deposing: true, writes: 2, failovers: 1, evictions: 1, checks: 1}),
	Entry("with tails that forget",
		bounds{instanceCount: 1, masterCount: 1, span: 1, writes: 3, failovers: 1},
		bounds{instanceCount: 2, masterCount: 1, span: 1, writes: 3, failovers: 1}),
	Entry("with two masters",
		bounds{instanceCount: 1, masterCount: 2, writes: 2, failovers: 1},
		bounds{instanceCount: 3, masterCount: 2, writes: 2, failovers: 1}),
)
