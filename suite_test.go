// The specs of the project as a whole. Those of the library's behaviour are in specs/.
package tiercache_test

import (
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestProject(t *testing.T) { RunSuite(t, "tiercache") }
