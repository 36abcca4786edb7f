package fetch

import (
	"testing"

	"github.com/tiercache/tiercache/testkit/harness"
)

func TestFetch(t *testing.T) { harness.RunSuite(t, "Fetch") }
