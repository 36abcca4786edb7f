package codec_test

import (
	"testing"

	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestCodec(t *testing.T) { RunSuite(t, "Codec") }
