package tiercache_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	. "github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega/gbytes"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

const (
	roleVariable   = "TIERCACHE_SPEC_ROLE"
	prefixVariable = "TIERCACHE_SPEC_PREFIX"
)

// roles are what a second process can do with its Client. Spec files add theirs with defineRole.
var roles = map[string]func(*tier.Client) error{}

func defineRole(name string, play func(*tier.Client) error) string {
	roles[name] = play
	return name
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

// process is a real second process, in this world.
type process struct {
	*testenv.Process
	in  io.Writer
	out *gbytes.Buffer
}

func (w *world) spawn(role string, env ...string) *process {
	GinkgoHelper()
	cmd := exec.Command(must(os.Executable()))
	cmd.Env = append(append(os.Environ(), env...), roleVariable+"="+role, prefixVariable+"="+w.prefix, w.redis.Env())
	p := &process{in: must(cmd.StdinPipe()), out: gbytes.NewBuffer()}
	cmd.Stdout, cmd.Stderr = p.out, GinkgoWriter
	p.Process = must(testenv.Spawn(cmd))
	// A Link knows a script by name only if it has seen its source, so none may stay loaded unseen.
	DeferCleanup(func() { _ = w.redis.OnMasters("SCRIPT", "FLUSH") })
	DeferCleanup(p.Kill)
	return p
}
