package fetch

import (
	"github.com/tiercache/tiercache/internal/admit"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/l2"
)

// policy answers, for one purpose, each question that a miss can raise. The zero answers are a read's.
type policy struct {
	flight    copies.Kind
	want      copies.Want
	priority  admit.Priority // all but Urgent take their permit before their leases, and stop waiting at Close
	trust     trust
	ifAbsent  ifAbsent
	ifBusy    ifBusy
	ifNoRedis ifNoRedis
	ifFailed  l2.Action // what a failed load does with its lease
	paced     bool      // nobody waits for it, so it takes its turn in the backlog
	redisOnly bool      // the value is for Redis, and nobody here looks at it
}

// trust is what may answer, in a cache that has Redis.
type trust uint8

const (
	trustCopies          trust = iota // Redis; without it, a copy in L1
	trustRedis                        // Redis alone
	trustRedisOnceSynced              // and only after this instance has caught up with every Clear
)

// ifAbsent is what follows when nothing is stored.
type ifAbsent uint8

const (
	filterThenLoad ifAbsent = iota
	justLoad
	reportMissing
	reportNotCached
)

// ifBusy is what follows when another load or a writer has the key.
type ifBusy uint8

const (
	queueUp    ifBusy = iota // wait, and go before the next writer
	keepAsking               // wait, and hold nobody up
	loadAlone                // the caller is keeping a writer waiting
	leaveAlone
)

// ifNoRedis is what follows when Redis cannot be used and no copy will do.
type ifNoRedis uint8

const (
	loadLocally ifNoRedis = iota
	reportUnavailable
)

var (
	fresh = copies.Want{Fresh: true}

	reading      = policy{flight: copies.Read, ifFailed: l2.Keep}
	looking      = policy{flight: copies.Look, ifAbsent: reportMissing, ifNoRedis: reportUnavailable}
	peeking      = policy{flight: copies.Private, ifAbsent: reportNotCached, ifNoRedis: reportUnavailable}
	refreshing   = policy{flight: copies.Refresh, want: fresh, priority: admit.Background, ifBusy: keepAsking, ifFailed: l2.Rest, paced: true}
	verifying    = policy{flight: copies.Detached, want: fresh, priority: admit.Idle}
	warmingL1    = policy{flight: copies.Refresh, want: fresh, priority: admit.Idle, ifAbsent: justLoad, ifBusy: leaveAlone}
	warmingRedis = policy{
		flight: copies.Detached, want: fresh, priority: admit.Idle, trust: trustRedis,
		ifAbsent: justLoad, ifBusy: leaveAlone, ifNoRedis: reportUnavailable, ifFailed: l2.Keep, redisOnly: true,
	}
)

// adapt fits a policy to the cache, and to the load or write that its caller is inside.
func (p policy) adapt(cache *fleet.Spec, c caller) policy {
	if cache.NoLoader && c.own == nil {
		p = looking
	} else if c.rules.Write != nil {
		p = peeking
	}
	if c.own != nil {
		p.paced = false
	}
	if cache.Strong {
		p.trust = trustRedis
	}
	if cache.Strong && p.want.Fresh { // nothing that it loaded without Redis could be kept
		p.ifNoRedis = reportUnavailable
	}
	if c.rules.AskRedis {
		p.flight, p.trust = copies.Private, trustRedisOnceSynced
	}
	if c.rules.NoWait {
		p.flight, p.ifBusy = copies.Private, loadAlone
	}
	if c.holdsPermit { // so it must not join a flight that may be waiting for one
		p.flight = copies.Private
	}
	return p
}

// background work has something to serve meanwhile.
func (p *policy) background() bool { return p.priority != admit.Urgent }

func (p *policy) loads() bool { return p.ifAbsent < reportMissing }
