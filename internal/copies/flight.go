package copies

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/validity"
)

// Flight is one attempt to get a key's value, shared by everyone here who wants it meanwhile.
//
// It is registered before its first command, and an invalidation unregisters it. Only a registered
// flight can be joined or can install its value in L1, and both are decided under the shard's lock.
// That is what keeps a slow read from bringing back a deleted value, and it is why this is not a
// singleflight.Group, whose Forget leaves no mark to check.
type Flight struct {
	Key
	Kind     Kind
	Loading  atomic.Bool // its value is being read from the database, or from sources
	Admitted atomic.Bool // it has its permit, so it waits for no other load

	seq   validity.Seq // when it began
	shard *shard
	older *Flight // the key's next registered flight

	leaderAnswered, ended milestone
	offer                 *Item // to the leader, before the end
	offerTags             []string
	answer                Answer
}

// Kind says who may join a flight.
type Kind uint8

// The kinds.
const (
	Read     Kind = iota // other reads
	Refresh              // other refreshes
	Look                 // other reads that will not load
	Private              // nobody
	Detached             // nobody; and it is not registered, so it installs nothing
)

// shard holds the registered flights of some of a cache's keys, and orders their changes to L1.
type shard struct {
	mu      sync.Mutex
	flights map[string]*Flight // the newest of each key
}

func (t *Table) lock(text string) *shard {
	s := &t.shards[maphash.String(t.seed, text)%uint64(len(t.shards))]
	s.mu.Lock()
	return s
}

// Join returns a flight that serves as well as f would. If there is none it begins f and returns that,
// and the caller must see it through to Finish.
func (t *Table) Join(f *Flight) *Flight {
	s := t.lock(f.Text)
	defer s.mu.Unlock()
	if shared := t.joinable(s, f.Text, f.Kind); shared != nil {
		return shared
	}
	f.seq, f.shard = t.Judge.Seq(), s
	if f.Kind != Detached && t.Judge.InRoster() {
		if s.flights == nil {
			s.flights = map[string]*Flight{}
		}
		f.older, s.flights[f.Text] = s.flights[f.Text], f
	}
	return f
}

// Joinable returns the key's flight of a kind, if one can be joined.
func (t *Table) Joinable(text string, kind Kind) *Flight {
	s := t.lock(text)
	defer s.mu.Unlock()
	return t.joinable(s, text, kind)
}

// joinable also checks for the events that visit no flights.
func (t *Table) joinable(s *shard, text string, kind Kind) *Flight {
	for f := s.flights[text]; f != nil && kind < Private; f = f.older {
		if f.Kind == kind {
			if v, _ := t.Judge.Validity(f.seq, nil); v <= validity.BusDown {
				return f
			}
		}
	}
	return nil
}

// Outdated reports whether a caller joined a flight that had, unknown to both, been invalidated: by a
// tag, which shows only in the value, or by a write whose message had not arrived. The caller began at
// since; late says that the load had begun before it.
func (t *Table) Outdated(f *Flight, a Answer, since validity.Seq, late bool) bool {
	if a.Item.Basis() != nil { // a change to a source unregisters no flight
		return late && !t.Servable(a.Item, clock.Now())
	}
	var tags []string
	switch {
	case late && a.Overtaken:
		return true
	case since <= f.seq:
		return false
	case a.Item != nil:
		tags = a.Item.Tags()
	case late && t.Judge.Tagged: // an error does not show its tags
		tags = []string{validity.AnyTag}
	default:
		return false
	}
	v, _ := t.Judge.Validity(f.seq, tags)
	return v == validity.Void
}

// unregister takes out the key's flights for which ends is true.
func (s *shard) unregister(text string, ends func(*Flight) bool) {
	newest := s.flights[text]
	for link := &newest; *link != nil; {
		if f := *link; ends(f) {
			*link, f.older = f.older, nil
		} else {
			link = &f.older
		}
	}
	if newest == nil {
		delete(s.flights, text)
	} else {
		s.flights[text] = newest
	}
}

func (f *Flight) is(other *Flight) bool { return f == other }

func (f *Flight) registered() bool {
	other := f.shard.flights[f.Text]
	for other != nil && other != f {
		other = other.older
	}
	return other != nil
}

// Withdraw leaves the flight to those who have joined it, and keeps it from installing anything.
func (f *Flight) Withdraw() {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	f.shard.unregister(f.Text, f.is)
}
