// Package rig is what the everyday benchmarks and the comparison with other caches share: the data,
// the set-up, the timing and the workloads.
package rig

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// Player is the cached value, about 400 bytes of msgpack. Its size varies with its ID, so that no
// memory figure hangs on one of an allocator's size classes.
type Player struct {
	ID        int64
	Version   int64
	Name      string
	Level     int
	Gold      int64
	Guild     string
	LastLogin time.Time
	Items     []Item
	Friends   []int64
	Stats     map[string]int
}

// Item is a stack in a Player's bag.
type Item struct{ ID, Count int32 }

// NewPlayer returns the same Player whenever it is given the same arguments.
func NewPlayer(id, version int64) *Player {
	p := &Player{
		ID: id, Version: version,
		Name:      "player-" + strconv.FormatInt(id, 36),
		Level:     int(id%80) + 1,
		Gold:      id * 37,
		Guild:     "guild-" + strconv.FormatInt(id%100, 10),
		LastLogin: time.Unix(1_700_000_000+id, 0),
		Items:     make([]Item, 4+id%7),
		Friends:   make([]int64, 3+id%5),
		Stats:     map[string]int{"wins": int(id % 500), "losses": int(id % 300), "rank": int(id % 40)},
	}
	for i := range p.Items {
		p.Items[i] = Item{ID: int32(1000 + i), Count: int32(id%20) + 1}
	}
	for i := range p.Friends {
		p.Friends[i] = id + int64(i) + 1
	}
	return p
}

// Cloning is a Player that has a Clone method.
type Cloning Player

// Clone returns a copy that shares nothing mutable.
func (c *Cloning) Clone() *Cloning {
	out := *c
	out.Items, out.Friends, out.Stats = slices.Clone(c.Items), slices.Clone(c.Friends), maps.Clone(c.Stats)
	return &out
}

// Check returns an error unless a read gave the player with that id.
func Check(id int64, p *Player, err error) error {
	switch {
	case err != nil:
		return fmt.Errorf("player %d: %w", id, err)
	case p == nil || p.ID != id:
		return fmt.Errorf("asked for player %d, got %+v", id, p)
	}
	return nil
}

// Key is a type of key that the benchmarks use.
type Key interface{ string | int64 }

const keyPrefix = "eu-west-"

// KeyOf returns a player's key.
func KeyOf[K Key](id int64) (key K) {
	switch k := any(&key).(type) {
	case *string:
		*k = keyPrefix + strconv.FormatInt(id, 10)
	case *int64:
		*k = id
	}
	return key
}

// IDOf undoes KeyOf.
func IDOf[K Key](key K) int64 {
	if id, ok := any(key).(int64); ok {
		return id
	}
	id, err := strconv.ParseInt(any(key).(string)[len(keyPrefix):], 10, 64)
	if err != nil {
		panic(err)
	}
	return id
}

// Keys returns the keys of n players, from that id on.
func Keys[K Key](from, n int) []K {
	keys := make([]K, n)
	for i := range keys {
		keys[i] = KeyOf[K](int64(from + i))
	}
	return keys
}

// Request is one read.
type Request[K Key] struct {
	Key K
	ID  int64
}

// RequestFor returns a read of a player. Its key shares no memory with the one that a cache holds,
// like a key that came from the network.
func RequestFor[K Key](id int64) Request[K] { return Request[K]{KeyOf[K](id), id} }

// Zipf returns about a million reads of that many players, with exponent 1.01. They are the same
// in every run, and the popular ids are scattered.
func Zipf[K Key](players int) []Request[K] {
	random := rand.New(rand.NewPCG(1, 2))
	ids, zipf := random.Perm(players), rand.NewZipf(random, 1.01, 1, uint64(players-1))
	requests := make([]Request[K], 1<<20)
	for i := range requests {
		requests[i] = RequestFor[K](int64(ids[zipf.Uint64()]))
	}
	if texts, ok := any(requests).([]Request[string]); ok {
		pack(texts)
	}
	return requests
}

// pack lays the keys out in the order of their use. A real caller's key is at hand, and fetching a
// scattered one from memory would take as long as the lookup that is being measured.
func pack(requests []Request[string]) {
	var all strings.Builder
	for _, r := range requests {
		all.WriteString(r.Key)
	}
	rest := all.String()
	for i, r := range requests {
		requests[i].Key, rest = rest[:len(r.Key)], rest[len(r.Key):]
	}
}

// Database stands in for the table of players. Every id exists.
type Database struct {
	Delay    time.Duration  // of each query
	Versions []atomic.Int64 // by id; 0 past its end
	Bare     bool           // rows hold only their ID, for when the value does not matter
	Hoard    int            // further Items in each row, of about 20 bytes
	Queries  atomic.Int64
}

// Row reads one player.
func (d *Database) Row(id int64) *Player {
	d.query()
	return d.row(id)
}

func (d *Database) query() {
	d.Queries.Add(1)
	time.Sleep(d.Delay)
}

func (d *Database) row(id int64) *Player {
	if d.Bare {
		return &Player{ID: id}
	}
	if id < int64(len(d.Versions)) {
		return NewPlayer(id, d.Versions[id].Load())
	}
	p := NewPlayer(id, 0)
	p.Items = append(p.Items, make([]Item, d.Hoard)...)
	return p
}
