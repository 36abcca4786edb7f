package keys_test

import (
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestKeys(t *testing.T) { RunSuite(t, "Keys") }
