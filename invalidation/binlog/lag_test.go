package binlog_test

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// gate holds back what the server sends on one connection, while it is locked.
type gate struct {
	sync.Mutex
	io.Writer
}

func (g *gate) Write(data []byte) (int, error) {
	g.Lock()
	defer g.Unlock()
	return g.Writer.Write(data)
}

// relay returns another address for the server, and the gate of the latest connection to it.
func relay() (string, *atomic.Pointer[gate]) {
	listener, latest := Must(net.Listen("tcp", "127.0.0.1:0")), &atomic.Pointer[gate]{}
	DeferCleanup(listener.Close)
	pass := func(to io.Writer, from net.Conn, other io.Closer) {
		_, _ = io.Copy(to, from)
		_ = other.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", addr); err == nil {
				latest.Store(&gate{Writer: client})
				go pass(latest.Load(), server, client)
				go pass(server, client, server)
			}
		}
	}()
	return listener.Addr().String(), latest
}

var _ = Describe("The lag", func() {
	use(testenv.Standalone)

	It("shows while the server's sender is behind, whatever it has yet to send", func() {
		opts := options(topo.Client)
		var sender *atomic.Pointer[gate]
		opts.Addr, sender = relay()
		run("CREATE TABLE scratch (id INT)")
		f := lead(opts)
		sender.Load().Lock() // the log is opened last
		release := sync.OnceFunc(sender.Load().Unlock)
		DeferCleanup(release)
		run("INSERT INTO scratch VALUES (1)")
		Eventually(f.rules.Stats).Should(ConsistOf(And(HaveField("Following", true), HaveField("Lag", BeNumerically(">", 300*time.Millisecond)))))
		release()
		f.catchUp()
		Expect(f.rules.Stats()).To(ConsistOf(HaveField("Lag", BeZero())))
	})

	if feedtest.Long {
		It("ends, without a clear, although the sender stays silent for ever", func() {
			opts := options(topo.Client)
			var sender *atomic.Pointer[gate]
			opts.Addr, sender = relay()
			f := lead(opts)
			sender.Load().Lock()
			DeferCleanup(sender.Load().Unlock)
			run("DELETE FROM players WHERE id = 1")
			f.catchUp()
			Expect(f.players.Keys()).To(ConsistOf(1))
			Expect(f.players.Clears()).To(BeZero())
		})
	}
})
