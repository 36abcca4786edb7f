// What happens, and what it costs, when Redis or the way to it fails.
package faults_test

import (
	"context"
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/world"
)

func TestMain(m *testing.M) { world.Main(m) }

func TestFaults(t *testing.T) { RunInVirtualTime(t, "Faults") }

// ctx is for calls whose context is not what the spec is about.
var ctx = context.Background()
