package values_test

import (
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestValues(t *testing.T) { RunSuite(t, "Values") }
