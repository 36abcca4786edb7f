package validity

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/l2"
)

// Validity is what the events since some Seq mean for a copy. Later ones are worse.
type Validity int

// The validities.
const (
	Valid    Validity = iota
	BusDown           // nothing has happened that is known here, but the bus is not heard
	Doubtful          // its invalidation may have been missed
	Void              // it has been invalidated
)

// Judge is one cache's view of the Ledger.
type Judge struct {
	*Ledger
	Cache      string
	Tagged     bool
	NoLoader   bool // its entries are not voided on a guess
	Derived    bool // any event may concern its copies, through their sources
	ReplicaLag time.Duration
	// Member is set for a strong cache, whose copies count only while writers wait for this instance.
	Member func() bool

	unmarkedUntil atomic.Int64 // a clock.Time
}

// Barrier is the Seq from which copies are Valid, the roster aside. While the bus is not heard, no
// copy reaches it.
func (j *Judge) Barrier() *atomic.Uint64 {
	if j.Tagged || j.Derived {
		return &j.tagBarrier
	}
	return &j.barrier
}

// InRoster is false for a strong cache while writers do not wait for this instance.
func (j *Judge) InRoster() bool { return j.Member == nil || j.Member() }

// Validity judges something that was good at since, and gives a Seq at which that holds.
func (j *Judge) Validity(since Seq, tags []string) (Validity, Seq) {
	switch {
	case !j.InRoster():
		return Void, since
	case since >= j.Barrier().Load():
		return Valid, since
	}
	j.mu.RLock()
	defer j.mu.RUnlock()
	switch {
	case since < j.epochBegan, since < j.lastVoiding(tags).seq, j.Member != nil && since < j.joined:
		return Void, j.Seq()
	case since < j.doubtedAt, j.Derived && since < j.Seq():
		return Doubtful, j.Seq()
	case j.Mode() == health.Deaf:
		return BusDown, j.Seq()
	}
	return Valid, j.Seq()
}

// Standing is what the Clears and tag deletions mean for an entry in Redis.
type Standing int

// The standings.
const (
	Current    Standing = iota
	BelowFloor          // a NoLoader value that is older than the tag deletions known here
	Voided
)

// Standing judges an entry in Redis.
func (j *Judge) Standing(stamp l2.Stamp, tags []string) Standing {
	j.mu.RLock()
	defer j.mu.RUnlock()
	switch {
	case !j.spansEpoch(stamp.Epoch), stamp.Counter < j.lastNamed(tags).counter:
		return Voided
	case len(tags) == 0 || stamp.Counter >= j.allTags.counter:
		return Current
	case j.NoLoader:
		return BelowFloor
	}
	return Voided
}

// Accepts reports whether an entry in Redis is not known to be void.
func (j *Judge) Accepts(stamp l2.Stamp, tags []string) bool { return j.Standing(stamp, tags) != Voided }

// SpansEpoch reports whether the cache's entries from an epoch still count.
func (j *Judge) SpansEpoch(epoch int64) bool {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.spansEpoch(epoch)
}

func (j *Judge) spansEpoch(epoch int64) bool {
	if epoch == j.latest.Epoch || !j.NoLoader {
		return epoch == j.latest.Epoch
	}
	name, _ := l2.LineageTarget.Cache()
	first := j.caches[name].counter
	return first != 0 && first <= epoch && epoch < j.latest.Epoch
}

// Terms are for a load that is about to begin.
func (j *Judge) Terms() l2.Terms {
	j.mu.RLock()
	defer j.mu.RUnlock()
	// LagDeadline and MarkEnd must know every record that the stamp claims to follow.
	return l2.Terms{Stamp: l2.Stamp{Epoch: j.latest.Epoch, Counter: j.synced}, Cleared: j.caches[j.Cache].counter}
}

// Stamp is for a value that is Set now. No Clear that is known here voids it.
func (j *Judge) Stamp() l2.Stamp {
	latest, _ := j.Progress()
	return latest
}

// LagDeadline is the time up to which a replica may predate the last Clear or deletion of the tags.
func (j *Judge) LagDeadline(tags []string) clock.Time {
	if j.ReplicaLag == 0 {
		return 0
	}
	j.mu.RLock()
	defer j.mu.RUnlock()
	if last := max(j.lastVoiding(tags).at, clock.Time(j.unmarkedUntil.Load())); last != 0 {
		return last.Add(j.ReplicaLag)
	}
	return 0
}

// ExpectUnmarkedWrites says that for so long any key may be written by an instance that leaves no lag deadline.
func (j *Judge) ExpectUnmarkedWrites(d time.Duration) {
	j.unmarkedUntil.Store(int64(clock.Now().Add(d)))
}

// AnyTag stands for the tags of an answer that has none to show. It is too long to be a real one.
var AnyTag = strings.Repeat("*", l2.MaxTagLen+1)

// LoadedOnly, before a tag, makes a tag whose deletion is that one's for the caches that have a loader.
const LoadedOnly = "\x00loaded:"

func (j *Judge) lastVoiding(tags []string) voiding {
	if len(tags) == 0 {
		return j.caches[j.Cache]
	}
	return j.lastNamed(tags).join(j.allTags)
}

// lastNamed is the last Clear of the cache, or known deletion of one of the tags.
func (j *Judge) lastNamed(tags []string) voiding {
	v := j.caches[j.Cache]
	for _, tag := range tags {
		if v = v.join(j.tags[tag]); tag == AnyTag {
			v = v.join(j.lastTag)
		} else if j.anyLoadedOnly && !j.NoLoader {
			v = v.join(j.tags[LoadedOnly+tag])
		}
	}
	return v
}
