package l2

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// ErrRefused marks a failure that waiting will not mend, only another setting of the client or the server.
var ErrRefused = errors.New("the Redis server refuses this client")

// Explain gives such a failure its remedy, and returns any other as it is.
func (s *Store) Explain(err error) error {
	if remedy := s.remedyFor(err); remedy != "" {
		return fmt.Errorf("%w: %s: %w", ErrRefused, remedy, err)
	}
	return err
}

func (s *Store) remedyFor(err error) string {
	if err == nil || errors.Is(err, ErrRefused) {
		return ""
	}
	// go-redis passes a sentinel's error on as text, and Redis gives a script's the code ERR.
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
	}
	var socket *net.OpError
	switch {
	case redis.IsReadOnlyError(err):
		return "it points at a replica, and replica reads can return invalidated values: use the master, without ReplicaOnly"
	case s.cluster == nil && says("CROSSSLOT", "MOVED ", "CLUSTERDOWN"):
		return "the server runs in cluster mode: use redis.NewClusterClient, also for a single address"
	case says("cluster support disabled"):
		return "the server does not run in cluster mode: use redis.NewClient"
	case says("NOAUTH", "WRONGPASS", "invalid password", "without any password configured"):
		return "check Username and Password (for a sentinel, SentinelUsername and SentinelPassword)"
	case says("DENIED Redis is running in protected mode"):
		return "give the server a password, and set Password"
	case says("DB index is out of range", "SELECT is not allowed"):
		return "set DB to a database that the server has"
	case says("NOPERM", "ACL failure", "The user executing the script", "unknown command", "Unknown Redis command", "Unknown command called"):
		return s.Remedy(s.Needs())
	case errors.As(err, new(*tls.CertificateVerificationError)), errors.As(err, new(tls.RecordHeaderError)),
		errors.As(err, &socket) && socket.Op == "remote error": // the server's TLS alert
		return "check TLSConfig"
	}
	return ""
}
