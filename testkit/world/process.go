package world

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega/gbytes"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

const (
	roleVariable   = "TIERCACHE_SPEC_ROLE"
	prefixVariable = "TIERCACHE_SPEC_PREFIX"
)

// roles are what a second process can do with its Client. Spec files add theirs with defineRole.
var roles = map[string]func(*tier.Client) error{}

func DefineRole(name string, play func(*tier.Client) error) string {
	roles[name] = play
	return name
}

// Main lets a test binary also be the second process that some specs kill or pause.
func Main(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		playRole(role)
		return
	}
	os.Exit(m.Run())
}

func playRole(name string) {
	err := func() error {
		endpoint, err := testenv.EndpointFromEnv()
		if err != nil {
			return err
		}
		client, err := tier.Open(tier.Options{Redis: endpoint.NewClient(), Prefix: os.Getenv(prefixVariable), RedisTimeout: 3 * time.Second})
		if err != nil {
			return err
		}
		for !client.Stats().BusUp {
			time.Sleep(10 * time.Millisecond)
		}
		return roles[name](client)
	}()
	if err != nil {
		fmt.Fprintln(os.Stderr, name+":", err)
		os.Exit(1)
	}
}

// Process is a real second process, in this world.
type Process struct {
	*testenv.Process
	in  io.Writer
	Out *gbytes.Buffer
}

func (w *World) Spawn(role string, env ...string) *Process {
	GinkgoHelper()
	cmd := exec.Command(Must(os.Executable()))
	cmd.Env = append(append(os.Environ(), env...), roleVariable+"="+role, prefixVariable+"="+w.Prefix, w.Redis.Env())
	p := &Process{in: Must(cmd.StdinPipe()), Out: gbytes.NewBuffer()}
	cmd.Stdout, cmd.Stderr = p.Out, GinkgoWriter
	p.Process = Must(testenv.Spawn(cmd))
	// A Link knows a script by name only if it has seen its source, so none may stay loaded unseen.
	DeferCleanup(func() { _ = w.Redis.OnMasters("SCRIPT", "FLUSH") })
	DeferCleanup(p.Kill)
	return p
}

const WriterLagVariable = "TIERCACHE_SPEC_REPLICA_LAG"

// StuckWriter takes ann's lock and never gives it up.
var StuckWriter = DefineRole("stuck writer", func(client *tier.Client) error {
	lag, err := time.ParseDuration(os.Getenv(WriterLagVariable))
	if err != nil {
		return err
	}
	wallets, err := tier.New(client, WalletConfig{Name: "wallet", Load: NewDatabase().Load, L1TTL: time.Hour, L2TTL: time.Hour, ReplicaLag: lag})
	if err != nil {
		return err
	}
	return wallets.Update(ctx, "ann", func(context.Context) error {
		fmt.Println("writing")
		time.Sleep(time.Hour)
		return nil
	})
})
