package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

const childURL = "TIERCACHE_TEST_BACKEND"

// report is an instance's answer to a line on its input.
type report struct {
	View   view
	Loads  int64
	Active bool
}

// serve is the main function of an instance's process. Its players read all the time, so that loads race with
// writes; and for each line, it calls Sync and reports what its caches have.
func serve(url string) error {
	endpoint, err := testenv.EndpointFromEnv()
	if err != nil {
		return err
	}
	g, err := openGame(bg, settings{databaseURL: url, redis: endpoint.NewClient(), lease: 600 * time.Millisecond, log: slog.Default()})
	if err != nil {
		return err
	}
	go func() {
		for range time.Tick(2 * time.Millisecond) {
			_, _ = g.view(bg) // only the reports are judged
		}
	}()
	for lines, out := bufio.NewScanner(os.Stdin), json.NewEncoder(os.Stdout); lines.Scan(); {
		ctx, cancel := context.WithTimeout(bg, Patience)
		synced := g.changes.Sync(ctx)
		v, err := g.view(ctx)
		cancel()
		if err := errors.Join(synced, err); err != nil {
			return err
		}
		if err := out.Encode(report{v, g.loads.Load(), g.changes.Stats()[0].Following}); err != nil {
			return err
		}
	}
	return nil
}

// instance is a process that runs serve.
type instance struct {
	*testenv.Process
	in  *os.File
	out *json.Decoder
}

func startInstance(url string, redis *testenv.Topology) *instance {
	GinkgoHelper()
	pipe := func() (r, w *os.File) {
		r, w, err := os.Pipe()
		Expect(err).NotTo(HaveOccurred())
		return r, w
	}
	theirIn, in := pipe()
	out, theirOut := pipe()
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), childURL+"="+url, redis.Env(), "GORACE=halt_on_error=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirIn, theirOut, GinkgoWriter
	process := Must(testenv.Spawn(cmd))
	Expect(errors.Join(theirIn.Close(), theirOut.Close())).To(Succeed())
	DeferCleanup(func() error {
		process.Kill()
		return errors.Join(in.Close(), out.Close())
	})
	return &instance{process, in, json.NewDecoder(out)}
}

func (i *instance) report() (r report) {
	GinkgoHelper()
	Must(i.in.WriteString("\n"))
	Expect(i.out.Decode(&r)).To(Succeed(), "the instance has ended")
	return r
}
