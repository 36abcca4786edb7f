package fleet

import (
	"testing"

	"github.com/tiercache/tiercache/testkit/harness"
)

func TestFleet(t *testing.T) { harness.RunSuite(t, "Fleet") }
