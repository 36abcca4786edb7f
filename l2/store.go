// Package l2 is tiercache's Redis tier: the entry format, leases and locks, the control record, and
// the round trips that concurrent callers share. Programs that only cache need package tier alone.
package l2

import (
	"context"
	"encoding/binary"
	base16 "encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/semaphore"

	"github.com/tiercache/tiercache/internal/chance"
	"github.com/tiercache/tiercache/internal/clock"
)

// usualDialTimeout is go-redis's.
const usualDialTimeout = 5 * time.Second

// Config sets up a Store.
type Config struct {
	Redis   redis.UniversalClient
	Prefix  string
	Timeout time.Duration // how long Redis may be silent
	Self    uint64        // this instance's id

	// Failed is told of each round trip that suggests a server is away, with its address as MasterOf
	// gives it. It must not block.
	Failed func(master string)
	// Logs returns those that are on a master, beginning with the one that has the tag home. It must not
	// block. It may be nil for a Store that only reads.
	Logs func(master, home string) []Log
}

// Store is one instance's access to the keys under a prefix.
type Store struct {
	Clock Clock

	*transport
	firstRenewals clock.Delay
}

// New checks that the client is of a kind that can keep the cache's promises. It does no I/O.
func New(cfg Config) (*Store, error) {
	s, db := &Store{transport: &transport{cfg: cfg}, firstRenewals: clock.Delay{By: renewEvery}}, 0
	s.single = &pipe{transport: s.transport}
	s.largeTurns = semaphore.NewWeighted(largeAtOnce)
	switch c := cfg.Redis.(type) {
	case *redis.Client:
		if c == nil {
			return nil, errors.New("the Redis client is a nil *redis.Client")
		}
		s.single.server.Store(c)
		db, s.dialTimeout, s.punctual = c.Options().DB, c.Options().DialTimeout, isPunctual(c.Options(), cfg.Timeout)
	case *redis.ClusterClient:
		if c == nil {
			return nil, errors.New("the Redis client is a nil *redis.ClusterClient")
		}
		if o := c.Options(); o.ReadOnly || o.RouteByLatency || o.RouteRandomly {
			return nil, errors.New("replica reads can return invalidated values: turn off ReadOnly, RouteByLatency and RouteRandomly in the Redis client")
		}
		if c.Options().ClusterSlots != nil {
			return nil, errors.New("a ClusterClient with its own ClusterSlots is not on a Redis Cluster, and loses invalidations: for Sentinel use NewFailoverClient, not NewFailoverClusterClient")
		}
		s.cluster, s.dialTimeout = c, c.Options().DialTimeout
	case *redis.Ring:
		return nil, errors.New("a redis.Ring loses invalidations between its shards: use Redis Cluster to scale out")
	default:
		return nil, fmt.Errorf("unsupported Redis client %T: pass a *redis.Client or *redis.ClusterClient", c)
	}
	if s.dialTimeout <= 0 {
		s.dialTimeout = usualDialTimeout
	}
	s.life, s.endLife = context.WithCancel(context.Background())
	// Pub/sub ignores the database number, so the channel carries it.
	s.channel = s.internalKey(fmt.Sprint("bus:", db))
	return s, nil
}

// Key is the Redis key of an entry.
func (t *transport) Key(cache, text string) string { return t.cfg.Prefix + ":" + cache + ":" + text }

// internalKey cannot be an entry's key, since no cache name holds a '#'.
func (t *transport) internalKey(name string) string { return t.cfg.Prefix + ":#" + name }

// Channel is where writes are published.
func (s *Store) Channel() string { return s.channel }

// Inbox is the channel that only the given instance hears.
func (s *Store) Inbox(instance uint64) string { return s.channel + ":" + hex(instance) }

// Clustered reports whether the store is a Redis Cluster.
func (s *Store) Clustered() bool { return s.cluster != nil }

// Token identifies one attempt to take a lease or lock.
type Token string

// NewToken returns a random Token.
func NewToken() Token { return Token(hex(chance.Draw.Uint64() | 1)) }

// nobody is the Token of a guard that has no holder.
const nobody Token = "0000000000000000"

func hex(n uint64) string {
	return string(base16.AppendEncode(make([]byte, 0, 16), binary.BigEndian.AppendUint64(make([]byte, 0, 8), n)))
}

func digits(n int64) string { return string(appendDigits(make([]byte, 0, 20), n)) }

// appendDigits adds 16, for a number that has no more.
func appendDigits(to []byte, n int64) []byte {
	text := strconv.AppendInt(make([]byte, 0, 20), n, 10)
	return append(append(to, nobody[min(len(text), 16):]...), text...)
}

func micros(n int64) time.Duration { return time.Duration(n) * time.Microsecond }
