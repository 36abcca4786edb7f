package testenv_test

import (
	"bufio"
	"context"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

func startRedis(args ...string) *testenv.Server {
	GinkgoHelper()
	server := Must(testenv.StartRedis(args...))
	DeferCleanup(server.Stop)
	return server
}

var _ = Describe("A server", func() {
	DescribeTable("restarts with its data, with older data, or with none", func(ctx context.Context, aof string) {
		s := startRedis("--appendonly", aof)
		Expect(s.Client.Set(ctx, "k", "old", 0).Err()).To(Succeed())
		snapshot := Must(s.Snapshot())
		Expect(s.Client.Set(ctx, "k", "new", 0).Err()).To(Succeed())

		Expect(s.Restart()).To(Succeed())
		Expect(s.Client.Get(ctx, "k").Result()).To(Equal("new"))
		Expect(s.RestartFrom(snapshot)).To(Succeed())
		Expect(s.Client.Get(ctx, "k").Result()).To(Equal("old"))
		Expect(s.RestartEmpty()).To(Succeed())
		Expect(s.Client.Get(ctx, "k").Err()).To(MatchError(redis.Nil))
	}, Entry("from an RDB", "no"), Entry("from an AOF", "yes"))

	It("answers nothing while paused", func(ctx context.Context) {
		s := startRedis("--requirepass", "secret")
		Expect(s.Pause()).To(Succeed())
		reply := inBackground(func() error { return s.Client.Ping(ctx).Err() })
		Consistently(reply).ShouldNot(Receive())
		Expect(s.Resume()).To(Succeed())
		Eventually(reply).Should(Receive(Succeed()))
	})

	It("does not take another listener on its port for itself", func() {
		s := startRedis()
		s.Kill()
		DeferCleanup(Must(net.Listen("tcp", s.Addr)).Close)
		Expect(s.Restart()).To(MatchError(ContainSubstring("Address already in use")))
	})

	It("reports why it could not start", func() {
		Expect(testenv.StartRedis("--no-such-setting", "1")).Error().To(MatchError(ContainSubstring("no-such-setting")))
	})

	if runtime.GOOS == "linux" {
		It("dies with the process that started it", func() {
			cmd := exec.Command(Must(os.Executable()), "-test.run=^TestTestenv$")
			cmd.Env = append(os.Environ(), parentVariable+"=1", "TMPDIR="+GinkgoT().TempDir())
			output := Must(cmd.StdoutPipe())
			parent := Must(testenv.Spawn(cmd))
			DeferCleanup(parent.Kill)
			addr := strings.TrimSpace(Must(bufio.NewReader(output).ReadString('\n')))
			conn := Must(net.Dial("tcp", addr))
			DeferCleanup(conn.Close)

			parent.Kill()

			Expect(conn.SetReadDeadline(time.Now().Add(30 * time.Second))).To(Succeed())
			Expect(conn.Read(make([]byte, 1))).Error().To(MatchError(MatchRegexp("EOF|reset")))
		})
	}
})

func inBackground(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}
