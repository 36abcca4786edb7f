package testenv

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/testkit/testenv/memredis"
)

// StartInMemory starts a Standalone or a Cluster that uses no socket, for a testing/synctest bubble.
// It has no Servers: its faults are Memory's.
func StartInMemory(kind Kind) *Topology {
	masters := 1
	if kind == Cluster {
		masters = clusterShards
	}
	deployment := memredis.New(masters)
	t := &Topology{Endpoint: Endpoint{Kind: kind, Addrs: deployment.Addrs(), Memory: deployment}, cleanup: deployment.Close}
	t.Client = t.NewClient()
	return t
}

func (t *Topology) onMastersInMemory(args []any) error {
	var errs []error
	for _, addr := range t.Memory.Addrs() {
		client := redis.NewClient(&redis.Options{Addr: addr, Dialer: t.dial})
		errs = append(errs, client.Do(context.Background(), args...).Err(), client.Close())
	}
	return errors.Join(errs...)
}

func (e Endpoint) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if e.Memory != nil {
		return e.Memory.Dial(ctx, network, addr)
	}
	return new(net.Dialer).DialContext(ctx, network, addr)
}

// mustNotWait reports whether go-redis holds a mutex while it awaits the command's reply. A bubble's
// time stands still while another goroutine wants that mutex, so no timeout would end the wait.
func (e Endpoint) mustNotWait(c Command) bool {
	return e.Memory != nil && slices.Contains([]string{"HELLO", "CLIENT", "COMMAND", "CLUSTER"}, c.Name)
}

// latency is what each way across a Link takes with no fault. Without any, a loop of round trips
// would never let virtual time pass.
func (e Endpoint) latency() time.Duration {
	if e.Memory == nil {
		return 0
	}
	return 100 * time.Microsecond
}
