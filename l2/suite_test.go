package l2

import (
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestL2(t *testing.T) { RunSuite(t, "L2") }
