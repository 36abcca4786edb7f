package testenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// daemon is a database server's process, port and directory.
type daemon struct {
	// Addr is host:port. It stays the same across restarts.
	Addr string

	dir     string
	port    reservedPort
	process *Process
}

func (d *daemon) reserve(name string) (err error) {
	if d.dir, err = os.MkdirTemp("", "tiercache-"+name+"-"); err != nil {
		return err
	}
	d.port, err = reservePort()
	d.Addr = d.port.addr()
	return err
}

func (d *daemon) dataDir() string { return filepath.Join(d.dir, "data") }

// launch starts cmd, and waits until it prints ready.
func (d *daemon) launch(cmd *exec.Cmd, ready string) error {
	logPath := filepath.Join(d.dir, "log")
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd.Dir, cmd.Stdout, cmd.Stderr = d.dir, log, log
	if d.process, err = Spawn(cmd); err != nil {
		return err
	}
	return waitUntil("the database to start", func(context.Context) error {
		alive := d.process.running()
		printed, err := os.ReadFile(logPath)
		if !alive {
			return hopelessError{fmt.Errorf("it exited:\n%s", printed)}
		}
		if err == nil && !bytes.Contains(printed, []byte(ready)) {
			err = errors.New(string(printed))
		}
		return err
	})
}

// prepare runs the program that makes the data directory.
func (d *daemon) prepare(cmd *exec.Cmd) error {
	cmd.Dir = d.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("testenv: %s: %w\n%s", cmd, err, out)
	}
	return nil
}

func (d *daemon) release() {
	d.port.release()
	_ = os.RemoveAll(d.dir)
}
