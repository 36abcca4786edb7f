package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

// patience bounds every wait. It is generous because it only matters on failure.
const patience = 60 * time.Second

// Process is a child process. On Linux it dies with this one, however this one ends.
type Process struct {
	os     *os.Process
	exited chan struct{}
}

// Spawn starts cmd and reaps it when it ends. The caller must not call cmd.Wait.
func Spawn(cmd *exec.Cmd) (*Process, error) {
	cmd.SysProcAttr = childAttributes()
	p := &Process{exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The death signal follows the parent thread, so keep that thread alive.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // being killed is the usual end
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	p.os = cmd.Process
	return p, nil
}

// Exited is closed once the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Kill sends SIGKILL and waits for the process to end.
func (p *Process) Kill() {
	_ = p.os.Kill() // fails only if it has ended already
	<-p.exited
}

// Pause freezes the process with SIGSTOP. Its sockets stay open.
func (p *Process) Pause() error {
	if err := p.os.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	return waitUntil("the process to stop", func(context.Context) error { return checkStopped(p.os.Pid) })
}

// Resume undoes Pause.
func (p *Process) Resume() error { return p.os.Signal(syscall.SIGCONT) }

func (p *Process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// hopelessError ends a waitUntil early.
type hopelessError struct{ error }

// waitUntil polls check until it returns nil, and otherwise reports its last error.
func waitUntil(what string, check func(context.Context) error) error {
	deadline := time.Now().Add(patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check(context.Background())
		if err == nil {
			return nil
		}
		if errors.As(err, new(hopelessError)) || time.Now().After(deadline) {
			return fmt.Errorf("testenv: waiting for %s: %w", what, err)
		}
		time.Sleep(pause)
	}
}
