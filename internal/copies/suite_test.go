package copies_test

import (
	"testing"

	"github.com/tiercache/tiercache/testkit/harness"
)

func TestCopies(t *testing.T) { harness.RunSuite(t, "Copies") }
