package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

const loopback = "127.0.0.1"

// reservedPort is a TCP port that stays ours while its server is down. It lies
// below the ephemeral range, so no outgoing connection takes it, and other test
// processes pass it over because we hold the UDP port of the same number.
type reservedPort struct {
	number string
	claim  net.PacketConn
}

func reservePort() (reservedPort, error) {
	var err error
	for range 200 {
		p := reservedPort{number: strconv.Itoa(12000 + rand.IntN(20000))}
		if p.claim, err = net.ListenPacket("udp", p.addr()); err != nil {
			continue
		}
		var probe net.Listener
		if probe, err = net.Listen("tcp", p.addr()); err == nil {
			return p, probe.Close()
		}
		p.release()
	}
	return reservedPort{}, fmt.Errorf("testenv: no free loopback port: %w", err)
}

func (p reservedPort) addr() string { return net.JoinHostPort(loopback, p.number) }

func (p reservedPort) release() {
	if p.claim != nil {
		_ = p.claim.Close()
	}
}
