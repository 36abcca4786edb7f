// Backend is a game service with no invalidation code. Two instances share PostgreSQL and Redis, every write
// is plain SQL, and a feed keeps the caches right.
//
//	go run ./examples/backend
//
// It starts a PostgreSQL of its own, from the program that $POSTGRES names or the one that is installed, and an
// embedded Redis. The code to copy is in schema.sql, caches.go and game.go.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
)

//go:embed schema.sql
var schema string

func main() {
	signal.Ignore(syscall.SIGPIPE) // tidy up after "backend | head" too
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "backend:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	url, stopPostgres, err := startPostgres(ctx)
	if err != nil {
		return err
	}
	defer stopPostgres()
	admin, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = admin.Close(ctx) }() // the server is about to stop
	if _, err := admin.Exec(ctx, schema); err != nil {
		return err
	}
	embedded, err := miniredis.Run()
	if err != nil {
		return err
	}
	defer embedded.Close()
	rdb := redis.NewClient(&redis.Options{Addr: embedded.Addr()})
	defer func() { err = errors.Join(err, rdb.Close()) }()

	s := settings{databaseURL: url, redis: rdb, log: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))}
	east, err := openGame(ctx, s)
	defer func() { err = errors.Join(err, east.close(ctx)) }()
	if err != nil {
		return err
	}
	west, err := openGame(ctx, s)
	defer func() { err = errors.Join(err, west.close(ctx)) }()
	if err != nil {
		return err
	}
	return play(ctx, out, east, west, admin)
}
