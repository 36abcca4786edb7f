// How loads are shared, batched, limited and spared.
package loading_test

import (
	"context"
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/world"
)

func TestMain(m *testing.M) { world.Main(m) }

func TestLoading(t *testing.T) { RunInVirtualTime(t, "Loading") }

// ctx is for calls whose context is not what the spec is about.
var ctx = context.Background()
