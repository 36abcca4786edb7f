package harness

import (
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onsi/ginkgo/v2"
)

// The labels say where a spec of RunInVirtualTime runs. With none, it runs in virtual time.
var (
	RealOnly    = ginkgo.Label("real")    // it needs a process, or a server's own behaviour
	AlsoReal    = ginkgo.Label("scripts") // it rests on what the Lua does
	VirtualOnly = ginkgo.Label("virtual") // it counts on exact times, or on the Redis in memory
	Large       = ginkgo.Label("large")   // it is about a size, which one topology is enough to show
)

const shardVariable = "TIERCACHE_SPEC_SHARD"

// InVirtualTime reports whether this process runs the specs of RunInVirtualTime in a testing/synctest bubble.
func InVirtualTime() bool { return os.Getenv(shardVariable) == "" }

// RunInVirtualTime runs a package's specs twice. They run whole in virtual time, where waiting is free and
// no goroutine may be left over. Those labelled RealOnly or AlsoReal also run on real servers, which
// -short leaves out. TOPOLOGIES=all runs every spec on every real topology.
func RunInVirtualTime(t *testing.T, name string) {
	if !InVirtualTime() {
		run(t, name+" on real servers", os.Getenv(shardVariable))
		return
	}
	if !testing.Short() {
		defer runOnRealServers(t).Wait()
	}
	// Ginkgo listens for signals. Begun inside the bubble, os/signal's goroutine would stop its time.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR2)
	checked := false
	defer func() {
		if checked { // so what the bubble now calls a deadlock is Ginkgo's own goroutine, or has been reported
			_ = recover()
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		run(t, name+" in virtual time", "!real"+withoutLargeRepeats())
		for _, stack := range Leftovers() {
			t.Errorf("a goroutine has outlived the specs:\n%s", stack)
		}
		checked = true
	})
}

// Leftovers gives the bubble's other goroutines time to end, and returns the stacks of those that have not.
// The one in which Ginkgo waits for an abort never does, and is left out.
func Leftovers() (stacks []string) {
	time.Sleep(time.Minute)
	synctest.Wait()
	dump := make([]byte, 16<<20)
	all := strings.Split(string(dump[:runtime.Stack(dump, true)]), "\n\n")
	for _, stack := range all[1:] { // the first is the caller's
		header, _, _ := strings.Cut(stack, "\n")
		harness := strings.Contains(stack, "ginkgo/v2/internal/interrupt_handler") || strings.Contains(stack, "synctest.Run(") ||
			strings.Contains(stack, "synctest.testingSynctestTest(")
		if strings.Contains(header, "synctest bubble") && !harness {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

func withoutLargeRepeats() string {
	if os.Getenv("TOPOLOGIES") == "all" {
		return ""
	}
	return " && !(large && (cluster || sentinel))"
}

// runOnRealServers runs this binary again for each topology. Those specs mostly wait, so they overlap.
func runOnRealServers(t *testing.T) *sync.WaitGroup {
	chosen := "(real || scripts && !sentinel)"
	if os.Getenv("TOPOLOGIES") == "all" {
		chosen = "!virtual"
	}
	var shards sync.WaitGroup
	for _, topology := range []string{"!sentinel && !cluster && !local", "sentinel", "cluster"} {
		shards.Go(func() {
			self, err := os.Executable()
			cmd := exec.Command(self, forwardedFlags()...)
			cmd.Env = append(os.Environ(), shardVariable+"="+chosen+withoutLargeRepeats()+" && !virtual && "+topology)
			var output []byte
			if err == nil {
				output, err = cmd.CombinedOutput()
			}
			if t.Logf("%s", output); err != nil {
				t.Errorf("on real servers (%s): %v", topology, err)
			}
		})
	}
	return &shards
}

func forwardedFlags() (flags []string) {
	wanted := false
	for _, arg := range os.Args[1:] {
		if name := strings.TrimLeft(arg, "-"); name != arg { // else it is the value of the flag before
			wanted = strings.HasPrefix(name, "ginkgo.") || strings.HasPrefix(name, "test.timeout")
		}
		if wanted {
			flags = append(flags, arg)
		}
	}
	return flags
}
