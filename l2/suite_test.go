package l2

import (
	"testing"

	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestL2(t *testing.T) { Run(t, "L2") }
