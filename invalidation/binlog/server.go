package binlog

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// patience is the longest silence from the database. An idle one sends heartbeats.
const patience = 10 * time.Second

func hasCode(err error, codes ...uint16) bool {
	e, ok := errors.AsType[*mysql.MyError](err)
	return ok && slices.Contains(codes, e.Code)
}

// Codes that the client library has no name for.
const (
	deniedWithoutPassword = 1698
	mustChangePassword    = 1820
	passwordExpired       = 1862
	accountLocked         = 3118
	tlsRequired           = 3159
	accountLockedMariaDB  = 4151
)

// explain turns the faults that last into refusals.
func explain(err error) error {
	switch {
	case err == nil, follow.IsRefusal(err):
	case hasCode(err, mysql.ER_ACCESS_DENIED_ERROR, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, mysql.ER_HOST_NOT_PRIVILEGED, deniedWithoutPassword):
		return follow.Refuse("%w: check User, Password and TLS, and GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* to that user", err)
	case hasCode(err, mustChangePassword, passwordExpired):
		return follow.Refuse("%w: give the user a new password with ALTER USER … IDENTIFIED BY … PASSWORD EXPIRE NEVER", err)
	case hasCode(err, accountLocked, accountLockedMariaDB):
		return follow.Refuse("%w: run ALTER USER … ACCOUNT UNLOCK", err)
	case hasCode(err, tlsRequired):
		return follow.Refuse("%w: the server has require_secure_transport=ON, so set Options.TLS", err)
	case follow.IsBadCertificate(err):
		return follow.Refuse("%w: check RootCAs and ServerName in Options.TLS", err)
	case strings.Contains(err.Error(), "does not support TLS"): // the library has only this text for it
		return follow.Refuse("%w: give the server ssl_cert and ssl_key, or leave Options.TLS nil", err)
	}
	return err
}

// dialer returns connections that close when ctx ends, because the library's reads ignore contexts.
func dialer(ctx context.Context) client.Dialer {
	return func(_ context.Context, network, addr string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		return patientConn{conn}, nil
	}
}

// patientConn fails a read after a silence. The library's ReadTimeout would set a deadline three times for each
// event, also when that is already in its buffer.
type patientConn struct{ net.Conn }

func (c patientConn) Read(into []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return 0, err
	}
	return c.Conn.Read(into)
}

// SetReadDeadline does not fail once the connection is closed. The library would then close it again, in a race
// with its own reader.
func (c patientConn) SetReadDeadline(t time.Time) error {
	if err := c.Conn.SetReadDeadline(t); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// server is a connection for queries.
type server struct{ conn *client.Conn }

func (d *database) withServer(ctx context.Context, use func(server) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := client.ConnectWithDialer(ctx, "tcp", d.opts.Addr, d.opts.User, d.opts.Password, "", dialer(ctx), func(c *client.Conn) error {
		c.SetTLSConfig(d.opts.TLS)
		c.WriteTimeout = patience
		return nil
	})
	if err != nil {
		return explain(err)
	}
	defer func() { _ = conn.Quit() }()
	// Other modes change how SHOW CREATE TABLE quotes, and what it leaves out. An open transaction would hold back the purge.
	if _, err := conn.Execute("SET SESSION sql_mode = '', sql_quote_show_create = 1, autocommit = 1"); err != nil {
		return explain(err)
	}
	return explain(use(server{conn}))
}

func (s server) query(sql string, args ...any) ([][]string, error) {
	result, err := s.conn.Execute(sql, args...)
	if err != nil {
		return nil, err
	}
	defer result.Close()
	rows := make([][]string, result.RowNumber())
	for i := range rows {
		for j := range result.ColumnNumber() {
			text, err := result.GetString(i, j)
			if err != nil {
				return nil, err
			}
			rows[i] = append(rows[i], strings.Clone(text))
		}
	}
	return rows, nil
}

// named runs a query whose rows are a name and a value.
func (s server) named(sql string) (map[string]string, error) {
	rows, err := s.query(sql)
	values := map[string]string{}
	for _, row := range rows {
		values[strings.ToLower(row[0])] = row[1]
	}
	return values, err
}

func (s server) flavor() string {
	if strings.Contains(s.conn.GetServerVersion(), "MariaDB") {
		return mysql.MariaDBFlavor
	}
	return mysql.MySQLFlavor
}
