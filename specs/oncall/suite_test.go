// What helps whoever is on call: finding drift, switching a cache off, and telling why it loads.
package oncall_test

import (
	"context"
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/world"
)

func TestMain(m *testing.M) { world.Main(m) }

func TestOnCall(t *testing.T) { RunInVirtualTime(t, "On call") }

// ctx is for calls whose context is not what the spec is about.
var ctx = context.Background()
