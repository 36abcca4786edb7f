package invalidation_test

import (
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestInvalidation(t *testing.T) { RunSuite(t, "Invalidation") }
