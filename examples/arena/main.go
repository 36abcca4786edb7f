// Arena is a demo of tiercache: three game servers share a SQLite database and a Redis, and play
// short scenes whose answers are checked and whose figures are measured as they run.
//
//	go run ./examples/arena
//	go run ./examples/arena --redis redis://localhost:6379
//	go run ./examples/arena --serve
//
// The code to copy is in server.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// With the time to tidy up, these keep a run under 30 s.
const (
	playLimit = 25 * time.Second
	tidyLimit = 2 * time.Second
)

func main() {
	redisURL := flag.String("redis", "", "`URL` of a standalone Redis to use, such as redis://localhost:6379 (default: an embedded one).\nThe demo keeps to a random prefix there, and removes its keys when it ends.")
	serving := flag.Bool("serve", false, "play no scenes: serve an HTTP API and /metrics on 127.0.0.1 until interrupted")
	port := flag.Int("port", 0, "the port for --serve (default: a free one)")
	flag.Parse()
	if flag.NArg() > 0 || (*port != 0 && !*serving) {
		fmt.Fprintln(os.Stderr, "usage: arena [--redis URL] [--serve [--port N]]")
		os.Exit(2)
	}
	if err := run(*redisURL, *serving, *port); err != nil {
		fmt.Fprintln(os.Stderr, "arena:", err)
		os.Exit(1)
	}
}

func run(redisURL string, serving bool, port int) (err error) {
	signal.Ignore(syscall.SIGPIPE) // tidy up after "arena | head" too
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	limited, cancel := context.WithTimeout(ctx, playLimit)
	defer cancel()

	s := &stage{out: os.Stdout, log: os.Stderr}
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.open(limited, redisURL); err != nil {
		return err
	}
	if serving {
		return s.serve(ctx, port)
	}
	if err = s.play(limited); err != nil && errors.Is(limited.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("stopped at the demo's limit of %v: %w", playLimit, err)
	}
	return err
}
