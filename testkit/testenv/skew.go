package testenv

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

//go:embed testdata/skew.c
var skewSource string

// StartSkewed is Start for servers whose wall clock is ahead by skew, in whole
// seconds, or behind if it is negative. It needs a C compiler: $CC, or cc.
func StartSkewed(kind Kind, skew time.Duration, args ...string) (*Topology, error) {
	dir, err := os.MkdirTemp("", "tiercache-skew-")
	if err != nil {
		return nil, err
	}
	cleanup := func() { _ = os.RemoveAll(dir) }

	library := filepath.Join(dir, "skew.so")
	compile := exec.Command(cmp.Or(os.Getenv("CC"), "cc"),
		"-shared", "-fPIC", fmt.Sprintf("-DSKEW=%d", skew/time.Second), "-o", library, "-x", "c", "-")
	compile.Stdin = strings.NewReader(skewSource)
	if output, err := compile.CombinedOutput(); err != nil {
		cleanup()
		return nil, fmt.Errorf("testenv: compiling the clock shim: %w\n%s", err, output)
	}

	t, err := start(kind, launch{args: args, env: []string{"LD_PRELOAD=" + library, "DYLD_INSERT_LIBRARIES=" + library}})
	if err != nil {
		cleanup()
		return nil, err
	}
	t.cleanup = cleanup
	if err := checkSkew(t.servers[0], skew); err != nil {
		t.Stop()
		return nil, err
	}
	return t, nil
}

// checkSkew keeps a spec from passing on a server that ignored the shim.
func checkSkew(s *Server, skew time.Duration) error {
	before := time.Now()
	now, err := s.Client.Time(context.Background()).Result()
	if err == nil && now.Add(-skew).Sub(before).Abs() > time.Since(before)+time.Second {
		return fmt.Errorf("testenv: Redis's clock is off by %v, not %v; use a dynamically linked redis-server", now.Sub(before), skew)
	}
	return err
}
