package binlog

import (
	"context"
	"net"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
)

var _ = ginkgo.It("A connection that its context has closed fails reads, but gives go-mysql no cause to close it under its reader", func() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	gomega.Expect(err).NotTo(gomega.HaveOccurred())
	ginkgo.DeferCleanup(listener.Close)
	ctx, cancel := context.WithCancel(context.Background())
	conn, err := dialer(ctx)(ctx, "tcp", listener.Addr().String())
	cancel()
	gomega.Expect(err).NotTo(gomega.HaveOccurred())

	gomega.Expect(conn.Read(make([]byte, 1))).Error().To(gomega.MatchError(net.ErrClosed))
	gomega.Expect(conn.SetReadDeadline(time.Now())).To(gomega.Succeed())
})
