package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// nobody runs the server if root runs the example, since PostgreSQL refuses root.
const nobody = 65534

// startPostgres starts an empty server in a temporary directory, with the two settings that a feed needs.
func startPostgres(ctx context.Context) (url string, stop func(), err error) {
	binary, err := findPostgres()
	if err != nil {
		return "", nil, err
	}
	port, err := freePort()
	if err != nil {
		return "", nil, err
	}
	dir, err := os.MkdirTemp("", "tiercache-backend-")
	if err != nil {
		return "", nil, err
	}
	stop = func() { _ = os.RemoveAll(dir) } // it is temporary anyway
	if err := initialize(binary, dir); err != nil {
		stop()
		return "", nil, err
	}

	var log bytes.Buffer
	server := command(dir, binary, "-D", dir, "-p", port, "-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories=", "-c", "fsync=off",
		"-c", "wal_level=logical", "-c", "max_slot_wal_keep_size=1GB")
	server.Stderr = &log
	if err := server.Start(); err != nil {
		stop()
		return "", nil, err
	}
	running, ended := context.WithCancelCause(context.WithoutCancel(ctx))
	go func() { ended(server.Wait()) }()
	remove := stop
	stop = func() {
		_ = server.Process.Signal(syscall.SIGQUIT) // fails only if it has ended already
		<-running.Done()
		remove()
	}
	url = "postgres://game@127.0.0.1:" + port + "/postgres?sslmode=disable"
	if err := awaitPostgres(ctx, running, url); err != nil {
		stop()
		return "", nil, fmt.Errorf("PostgreSQL did not start: %w\n%s", err, &log)
	}
	return url, stop, nil
}

func findPostgres() (string, error) {
	binary, err := exec.LookPath(cmp.Or(os.Getenv("POSTGRES"), "postgres"))
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres"); err != nil && debian != nil && os.Getenv("POSTGRES") == "" {
		return slices.Max(debian), nil
	}
	if err != nil {
		return "", fmt.Errorf("%w: install PostgreSQL 13 or later (apt-get install postgresql, brew install postgresql), or set POSTGRES to its server program", err)
	}
	return filepath.EvalSymlinks(binary)
}

func freePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), listener.Close()
}

func initialize(binary, dir string) error {
	if os.Geteuid() == 0 {
		if err := os.Chown(dir, nobody, nobody); err != nil {
			return err
		}
	}
	initdb := command(dir, filepath.Join(filepath.Dir(binary), "initdb"), "-D", dir, "-U", "game", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
	if output, err := initdb.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, output)
	}
	return nil
}

func command(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

func awaitPostgres(ctx, running context.Context, url string) error {
	for {
		conn, err := pgconn.Connect(ctx, url)
		if err == nil {
			return conn.Close(ctx)
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-running.Done():
			return context.Cause(running)
		case <-time.After(20 * time.Millisecond):
		}
	}
}
