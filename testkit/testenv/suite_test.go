package testenv_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// parentVariable turns the test binary into a program that starts a server,
// prints its address and waits to be killed.
const parentVariable = "TESTENV_PARENT"

func TestTestenv(t *testing.T) {
	if os.Getenv(parentVariable) != "" {
		server, err := testenv.StartRedis()
		if err != nil {
			t.Fatal(err)
		}
		defer server.Stop()
		fmt.Println(server.Addr)
		time.Sleep(time.Minute)
		return
	}
	RunSuite(t, "Test environment")
}
