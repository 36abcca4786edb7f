package copies

import (
	"cmp"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/fleet/validity"
)

// May this copy be served now, and until when? Hits, outages, pins and derived values all ask Term.

// outageOnset is how long before Redis's last answer an outage may have begun to raise doubts.
const outageOnset = time.Second

// Situation is all that the answer depends on, besides the copy.
type Situation struct {
	Now      clock.Time
	Validity validity.Validity // of the copy
	Want     Want
	Redis    Backing

	// These matter only when Redis has been asked in vain.
	Outage       health.Outage // the latest
	Grace        time.Duration // Options.OutageGrace
	Spread       time.Duration // this key's share of it, so that keys do not come due together
	LastAnswer   clock.Time    // from Redis
	DoubtedSince clock.Time    // when the copy's invalidation may first have been missed
}

// Want is what a value is wanted for. The zero Want is a read's.
type Want struct {
	Fresh bool          // it is to be renewed unless it is fresh
	Lead  time.Duration // and stays so for this long
}

// Backing is what Redis has said about a copy's key.
type Backing uint8

// The backings.
const (
	NotAsked   Backing = iota
	NoRedis            // the cache has none
	RedisDown          // its breaker is open
	RedisSlow          // it has missed one reply
	RedisEmpty         // it has nothing for the key
)

// Term is the answer. The zero Term is no.
type Term struct {
	As    Service
	Until clock.Time // when to ask again
}

// Service is how a copy is served.
type Service uint8

// The services.
const (
	Unusable    Service = iota
	AsItIs              // it has not run out
	Unconfirmed         // past L1TTL for want of Redis, and with no load
	Refreshing          // it has run out, and is served as stale while a refresh starts
)

// Term judges a copy, which may be nil. It has no side effects.
func (l *Lifetimes) Term(it *Item, s Situation) Term {
	if it == nil || s.Now >= it.ExpiresAt || s.Validity == validity.Void {
		return Term{}
	}
	switch s.Redis {
	case NotAsked:
		return l.byItself(it, s)
	case NoRedis:
		return cmp.Or(l.byItself(it, s), whileRefreshed(it, s))
	case RedisDown:
		if s.leftUnchecked() {
			return Term{}
		}
		return cmp.Or(l.withinGrace(it, s), whileRefreshed(it, s))
	case RedisSlow:
		return justOnce(it, s)
	case RedisEmpty:
		return l.afterLongOutage(it, s)
	}
	return Term{}
}

// Satisfies reports whether an item is young enough for what it is wanted for.
func (l *Lifetimes) Satisfies(it *Item, want Want, now clock.Time) bool {
	return now < it.ExpiresAt && (!want.Fresh || now < l.DueAt(it, want.Lead))
}

func (l *Lifetimes) byItself(it *Item, s Situation) Term {
	if s.Now < it.KeepUntil && s.Validity == validity.Valid && l.Satisfies(it, s.Want, s.Now) {
		return Term{AsItIs, it.KeepUntil}
	}
	return Term{}
}

// whileRefreshed serves a copy that has run out for as long as a refresh may take to fail.
func whileRefreshed(it *Item, s Situation) Term {
	switch {
	case s.Want.Fresh:
		return Term{}
	case s.Now < it.KeepUntil:
		return Term{AsItIs, it.KeepUntil}
	case it.NotFound: // a row that has come since would be missed for the whole refresh
		return Term{}
	}
	return Term{Refreshing, min(s.Now.Add(RetryEvery), it.ExpiresAt)}
}

// leftUnchecked reports whether Redis has been there since the copy came into doubt. It could have told
// that the copy is old, so a later outage is no reason to serve it:
//
//	first outage, a write is missed -> Redis is back, nobody reads the key -> second outage
func (s Situation) leftUnchecked() bool {
	lastChance := s.LastAnswer
	if s.Outage.Lasts() { // what Redis has answered since were checks, not reads
		lastChance = min(lastChance, s.Outage.Began)
	}
	return s.DoubtedSince.Add(outageOnset) < lastChance
}

// withinGrace spares the database a short outage.
func (l *Lifetimes) withinGrace(it *Item, s Situation) Term {
	if s.Grace <= 0 || !s.Outage.Lasts() || !l.Satisfies(it, s.Want, s.Now) {
		return Term{}
	}
	return withoutLoad(it, s.Now, s.Outage.Began.Add(s.Grace+s.Spread))
}

// afterLongOutage spreads the loads of what Redis never got, since it was loaded while Redis was away.
func (l *Lifetimes) afterLongOutage(it *Item, s Situation) Term {
	long := s.Grace > 0 && s.Outage.Ended.Sub(s.Outage.Began) >= s.Grace
	loadedDuring := s.Outage.Began <= it.LoadedAt && it.LoadedAt <= s.Outage.Ended
	if !long || !loadedDuring || s.Want.Fresh {
		return Term{}
	}
	return withoutLoad(it, s.Now, min(s.Outage.Ended.Add(s.Spread), it.LoadedAt.Add(l.L1TTL)))
}

func withoutLoad(it *Item, now, until clock.Time) Term {
	until = min(until, it.StaleAt)
	switch {
	case now >= until:
		return Term{}
	case now < it.KeepUntil && !it.Unconfirmed:
		return Term{AsItIs, min(until, it.KeepUntil)}
	}
	return Term{Unconfirmed, min(until, now.Add(RetryEvery))}
}

// justOnce is for one slow reply, which is no outage. A copy that was due to be checked while Redis still
// answered may have missed its invalidation.
func justOnce(it *Item, s Situation) Term {
	trusted := s.Validity == validity.Valid && it.KeepUntil > s.LastAnswer
	if !trusted || s.Want.Fresh || it.NotFound {
		return Term{}
	}
	return Term{Refreshing, s.Now}
}
