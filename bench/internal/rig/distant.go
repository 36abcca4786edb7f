package rig

import (
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tiercache/tiercache/testkit/testenv"
)

// Distant returns an address at which each round trip to the server takes delay longer. It holds
// back one request of a connection at a time, so it suits a lone caller only.
func Distant(tb testing.TB, server *testenv.Server, delay time.Duration) string {
	if delay == 0 {
		return server.Addr
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(tb, err)
	tb.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, server.Addr, delay)
		}
	}()
	return listener.Addr().String()
}

// relay ends when either side hangs up. The client reports any failure.
func relay(client net.Conn, addr string, delay time.Duration) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(delayed{server, delay}, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

type delayed struct {
	to    io.Writer
	delay time.Duration
}

// Write waits in the kernel: in an idle process, Go's timers round up to a millisecond.
func (d delayed) Write(p []byte) (int, error) {
	for left, due := d.delay, time.Now().Add(d.delay); left > 0; left = time.Until(due) {
		_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(int64(left))))
	}
	return d.to.Write(p)
}
