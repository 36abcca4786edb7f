package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// release is the commit that today's code is measured beside.
const release = "ed130a6"

// program is the path of testdata/fleet, built with one version of the library.
type program string

// versions are the same program in today's tree and in the release's.
type versions struct{ now, release program }

// buildVersions needs the repository's history. With -trimpath, Go caches the work.
func buildVersions(tb testing.TB) versions {
	dir := tb.TempDir()
	output, err := exec.Command("bash", "-c", `set -eo pipefail
		go build -trimpath -buildvcs=false -o "$2/now" ./testdata/fleet
		mkdir "$2/tree"
		git -C .. archive "$1" | tar -x -C "$2/tree"
		cp -R testdata/fleet "$2/tree/benchfleet"
		go build -C "$2/tree" -trimpath -buildvcs=false -o "$2/release" ./benchfleet`, "build", release, dir).CombinedOutput()
	if err != nil {
		tb.Fatalf("building today's code and %s: %v\n%s", release, err, output)
	}
	return versions{program(filepath.Join(dir, "now")), program(filepath.Join(dir, "release"))}
}

// compare runs rounds of one trial for each version, which take turns to go first. For each figure
// it reports both medians, and the median of the rounds' ratios, from which slow drift cancels out.
// What a trial opens is closed when that trial ends.
func (v versions) compare(b *testing.B, rounds int, trial func(testing.TB, program) rig.Figures) {
	if testing.Short() {
		rounds = max(1, rounds/10)
	}
	samples, order := map[string][]float64{}, []program{v.now, v.release}
	note := func(unit string, value float64) { samples[unit] = append(samples[unit], value) }
	for b.Loop() {
		for range rounds {
			figures := map[program]rig.Figures{}
			for _, p := range order {
				rig.Scoped(b, func(tb testing.TB) { figures[p] = trial(tb, p) })
			}
			order[0], order[1] = order[1], order[0]
			for unit, now := range figures[v.now] {
				then := figures[v.release][unit]
				note(unit+":now", now)
				note(unit+":release", then)
				if then > 0 {
					note(unit+":ratio", now/then)
				}
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range samples {
		b.ReportMetric(rig.Quantile(values, 0.5), unit)
	}
}

// process is a running program.
type process struct {
	tb  testing.TB
	in  io.Writer
	out *json.Decoder
}

// flags are a program's options, by name.
type flags map[string]int

// start returns once the program's Clients and subscribers are listening.
func (p program) start(tb testing.TB, server *testenv.Server, options flags) process {
	cmd := exec.Command(string(p), "-redis", server.Addr)
	for name, value := range options {
		cmd.Args = append(cmd.Args, fmt.Sprintf("-%s=%d", name, value))
	}
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	rig.Must(tb, err)
	out, err := cmd.StdoutPipe()
	rig.Must(tb, err)
	child, err := testenv.Spawn(cmd)
	rig.Must(tb, err)
	tb.Cleanup(child.Kill)
	running := process{tb, in, json.NewDecoder(out)}
	running.ask("ready")
	tb.Cleanup(func() {
		if tb.Failed() {
			return
		}
		if n := running.number("resubscribed"); n > 0 {
			tb.Logf("SPOILED: %v Clients of %q lost the bus, and were not waited for; is the machine busy?", n, filepath.Base(string(p)))
		}
	})
	return running
}

// ask runs one of the program's commands.
func (p process) ask(command string, args ...int) (answer []int64) {
	p.tb.Helper()
	line := command
	for _, arg := range args {
		line += fmt.Sprint(" ", arg)
	}
	fmt.Fprintln(p.in, line)
	if err := p.out.Decode(&answer); err != nil {
		p.tb.Fatalf("no answer to %q: %v", line, err)
	}
	return answer
}

// number runs a command whose answer is one number.
func (p process) number(command string, args ...int) float64 {
	p.tb.Helper()
	return float64(p.ask(command, args...)[0])
}
