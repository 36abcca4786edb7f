// What a reader gets, and when.
package reading_test

import (
	"context"
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/world"
)

func TestMain(m *testing.M) { world.Main(m) }

func TestReading(t *testing.T) { RunInVirtualTime(t, "Reading") }

// ctx is for calls whose context is not what the spec is about.
var ctx = context.Background()
