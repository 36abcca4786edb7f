// What an invalidation or an Update leaves behind.
package writing_test

import (
	"context"
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/world"
)

func TestMain(m *testing.M) { world.Main(m) }

func TestWriting(t *testing.T) { RunInVirtualTime(t, "Writing") }

// ctx is for calls whose context is not what the spec is about.
var ctx = context.Background()
