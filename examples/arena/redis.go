package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

func init() { logging.Disable() } // or go-redis reports every dial of the outage

// openRedis reaches the Redis at the URL, or starts one if that is empty, and describes it.
func (s *stage) openRedis(ctx context.Context, url string) (opts *redis.Options, where string, err error) {
	if url == "" {
		addr, err := s.embedRedis()
		s.redisURL = "redis://" + addr
		return &redis.Options{Addr: addr}, "an embedded Redis (miniredis, far slower than a real one)", err
	}
	s.redisURL = url
	if opts, err = redis.ParseURL(url); err != nil { // which may quote a password
		return nil, "", errors.New("--redis is not a Redis URL: write redis://[USER:PASSWORD@]HOST:PORT[/DB], or rediss:// for TLS")
	}
	direct := *opts
	direct.ContextTimeoutEnabled = true
	rdb := redis.NewClient(&direct)
	s.onClose(rdb.Close)
	if err := rdb.Ping(ctx).Err(); err != nil {
		return nil, "", fmt.Errorf("cannot use the Redis at %s: %w; leave out --redis to use an embedded one", opts.Addr, err)
	}
	s.onClose(func() error {
		if err := removeKeys(rdb, s.prefix+":*"); err != nil {
			return fmt.Errorf("keys that match %s:* may be left in Redis: %w", s.prefix, err)
		}
		return nil
	})
	return opts, "the Redis at " + opts.Addr, nil
}

func removeKeys(rdb *redis.Client, pattern string) error {
	for cursor := uint64(0); ; {
		// The limit is for each step, since a server that holds many keys takes many.
		ctx, cancel := context.WithTimeout(context.Background(), tidyLimit)
		keys, next, err := rdb.Scan(ctx, cursor, pattern, 1000).Result()
		if len(keys) > 0 {
			err = rdb.Unlink(ctx, keys...).Err()
		}
		cancel()
		if cursor = next; err != nil || cursor == 0 {
			return err
		}
	}
}

func (s *stage) embedRedis() (addr string, err error) {
	mini, err := miniredis.Run()
	if err != nil {
		return "", err
	}
	const tick = 100 * time.Millisecond
	ctx, stop := context.WithCancel(context.Background())
	go func() { // its keys expire only when it is told that time has passed
		for pause(ctx, tick) == nil {
			mini.FastForward(tick)
		}
	}()
	s.onClose(func() error {
		stop()
		mini.Close()
		return nil
	})
	return mini.Addr(), nil
}

var errCut = errors.New("the demo has cut the connection")

// network is the servers' way to Redis. Cutting it stages an outage, and leaves Redis itself alone.
type network struct {
	mu    sync.Mutex
	isCut bool
	conns []net.Conn
}

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

func (n *network) through(dial dialer) dialer {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.isCut {
			_ = conn.Close()
			return nil, errCut
		}
		n.conns = append(n.conns, conn)
		return conn, nil
	}
}

func (n *network) cut() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, conn := range n.conns {
		_ = conn.Close() // some already are
	}
	n.isCut, n.conns = true, nil
}

func (n *network) restore() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isCut = false
}
