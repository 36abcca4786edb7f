package testenv

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"syscall"
)

func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// checkStopped exists because a signal is delivered some time after it is sent.
func checkStopped(pid int) error {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return hopelessError{err}
	}
	if !bytes.Contains(status, []byte("State:\tT")) {
		return errors.New("still running")
	}
	return nil
}
