package testenv

import (
	"fmt"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/testkit/testenv/memredis"
)

// MasterName is the name under which the sentinels know their master.
const MasterName = "main"

const endpointVariable = "TIERCACHE_TEST_REDIS"

// Endpoint is what a client needs to reach a topology.
type Endpoint struct {
	Kind Kind
	// Addrs are the server, the sentinels or the Cluster's nodes.
	Addrs []string
	// Memory is the deployment, unless its servers are real.
	Memory *memredis.Deployment
}

// Env returns NAME=value for the environment of a child that calls EndpointFromEnv.
func (e Endpoint) Env() string {
	return endpointVariable + "=" + string(e.Kind) + "," + strings.Join(e.Addrs, ",")
}

// EndpointFromEnv returns the endpoint that the parent process passed with Env.
func EndpointFromEnv() (Endpoint, error) {
	parts := strings.Split(os.Getenv(endpointVariable), ",")
	if len(parts) < 2 {
		return Endpoint{}, fmt.Errorf("testenv: %s names no server; set it with Endpoint.Env", endpointVariable)
	}
	return Endpoint{Kind: Kind(parts[0]), Addrs: parts[1:]}, nil
}

// NewClient returns a direct client with go-redis's default settings, changed
// only by configure. The caller closes it.
func (e Endpoint) NewClient(configure ...func(*redis.UniversalOptions)) redis.UniversalClient {
	options := &redis.UniversalOptions{Addrs: append([]string(nil), e.Addrs...), IsClusterMode: e.Kind == Cluster}
	if e.Kind == Sentinel {
		options.MasterName = MasterName
	}
	if e.Memory != nil {
		const buffer = 4 << 10 // go-redis's own are a fifth of what a spec allocates
		options.Dialer, options.ReadBufferSize, options.WriteBufferSize = e.Memory.Dial, buffer, buffer
		options.PipelineReadBufferSize, options.PipelineWriteBufferSize = buffer, buffer
	}
	for _, change := range configure {
		change(options)
	}
	return redis.NewUniversalClient(options)
}
