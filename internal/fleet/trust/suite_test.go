package trust

import (
	"testing"

	"github.com/tiercache/tiercache/testkit/harness"
)

func TestTrust(t *testing.T) { harness.RunSuite(t, "Trust") }
