package plan_test

import (
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestPlan(t *testing.T) { RunSuite(t, "Plan") }
