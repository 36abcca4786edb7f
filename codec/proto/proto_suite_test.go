package proto_test

import (
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestProto(t *testing.T) { RunSuite(t, "Proto") }
