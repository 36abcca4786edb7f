// What only real servers can show: access, failover, restarts and eviction.
package servers_test

import (
	"context"
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/world"
)

func TestMain(m *testing.M) { world.Main(m) }

func TestServers(t *testing.T) { RunInVirtualTime(t, "Servers") }

// ctx is for calls whose context is not what the spec is about.
var ctx = context.Background()
