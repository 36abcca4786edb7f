package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tier"
)

const serverCount = 3

// stage is the servers and everything around them.
type stage struct {
	out, log io.Writer

	redisURL string
	redis    redis.Options
	prefix   string
	network  network
	db       *database // the servers'
	truth    *database // the same rows, for checking answers: not delayed, and counted apart
	servers  []*server
	undo     []func() error
}

// open sets the stage. Call close even if it fails.
func (s *stage) open(ctx context.Context, redisURL string) error {
	s.prefix = "arena-" + strings.ToLower(rand.Text()[:10])
	opts, where, err := s.openRedis(ctx, strings.TrimSpace(redisURL))
	if err != nil {
		return err
	}
	if err := s.openDatabase(ctx); err != nil {
		return fmt.Errorf("SQLite: %w", err)
	}
	s.redis = *opts
	for range serverCount {
		srv, err := s.startServer(0)
		if err != nil {
			return err
		}
		s.servers = append(s.servers, srv)
	}
	fmt.Fprintf(s.out, "%d game servers share %d players in SQLite, with %v added to each query,\nand %s, under the prefix %s.\n",
		serverCount, playerCount, queryDelay, where, s.prefix)
	return s.await(ctx, "the servers to connect and build the filter", func(srv *server) bool {
		return srv.client.Stats().BusUp && srv.players.Stats().FilterReady
	})
}

func (s *stage) openDatabase(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "arena")
	if err != nil {
		return err
	}
	s.onClose(func() error { return os.RemoveAll(dir) })
	pool, err := sql.Open("sqlite", filepath.Join(dir, "game.db")+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)")
	if err != nil {
		return err
	}
	s.onClose(pool.Close)
	pool.SetMaxOpenConns(2) // one for a transaction, and one for those who read meanwhile
	s.db, s.truth = &database{sql: pool, delay: queryDelay}, &database{sql: pool}
	return s.truth.seed(ctx)
}

func (s *stage) startServer(verifyRate float64) (*server, error) {
	opts := s.redis
	opts.Dialer = s.network.through(redis.NewDialer(&opts))
	rdb := redis.NewClient(&opts)
	s.onClose(func() error {
		_ = rdb.Close() // it fails for connections that were cut
		return nil
	})
	client, err := tier.Open(tier.Options{
		Redis:        rdb,
		Prefix:       s.prefix,
		RedisTimeout: 2 * time.Second, // only for the embedded Redis, whose scripts are slow; a real one needs none
		Logger:       s.logger().With("server", len(s.servers)+1),
	})
	if err != nil {
		return nil, err
	}
	s.onClose(func() error {
		s.network.restore()
		ctx, cancel := context.WithTimeout(context.Background(), tidyLimit/serverCount)
		defer cancel()
		_ = client.Close(ctx) // what it could not deliver is about to be removed anyway
		return nil
	})
	return newServer(client, s.db, verifyRate)
}

// logger shows the library's changes of state, without what is the same on every line.
func (s *stage) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(s.log, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey || a.Key == "prefix" {
			return slog.Attr{}
		}
		return a
	}}))
}

func (s *stage) onClose(undo func() error) { s.undo = append(s.undo, undo) }

func (s *stage) close() (err error) {
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

// await waits until every server is ready.
func (s *stage) await(ctx context.Context, what string, ready func(*server) bool) error {
	for _, srv := range s.servers {
		for !ready(srv) {
			if err := pause(ctx, 5*time.Millisecond); err != nil {
				return fmt.Errorf("waiting for %s: %w", what, err)
			}
		}
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
