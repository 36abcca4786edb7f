//go:build !linux

package testenv

import "syscall"

func childAttributes() *syscall.SysProcAttr { return nil }

func checkStopped(int) error { return nil }
