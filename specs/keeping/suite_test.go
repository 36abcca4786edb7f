// What the cache keeps, and what it must not: values that have no loader, and the caller's own memory.
package keeping_test

import (
	"context"
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/world"
)

func TestMain(m *testing.M) { world.Main(m) }

func TestKeeping(t *testing.T) { RunInVirtualTime(t, "Keeping") }

// ctx is for calls whose context is not what the spec is about.
var ctx = context.Background()

func noLoader(cfg *world.WalletConfig) { cfg.Load, cfg.NoLoader = nil, true }
