package binlog

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
)

// patience is the longest silence from the database. An idle one sends heartbeats.
const patience = 10 * time.Second

// refusalError is a fault that only a person can mend.
type refusalError struct{ error }

func (r refusalError) Unwrap() error { return r.error }

func refuse(format string, args ...any) error { return refusalError{fmt.Errorf(format, args...)} }

func hasCode(err error, codes ...uint16) bool {
	e, ok := errors.AsType[*mysql.MyError](err)
	return ok && slices.Contains(codes, e.Code)
}

// explain turns the server's denials into refusals.
func explain(err error) error {
	const deniedWithoutPassword = 1698
	if !errors.As(err, new(refusalError)) && hasCode(err, mysql.ER_ACCESS_DENIED_ERROR, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, mysql.ER_HOST_NOT_PRIVILEGED, deniedWithoutPassword) {
		return refuse("%w: check User, Password and TLS, and GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* to that user", err)
	}
	return err
}

// dialer returns connections that close when ctx ends, because the library's reads ignore contexts.
func dialer(ctx context.Context) client.Dialer {
	return func(_ context.Context, network, addr string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, network, addr)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
}

// server is a connection for queries. They are rare, so none is kept open.
type server struct{ conn *client.Conn }

func (f *follower) withServer(ctx context.Context, use func(server) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := client.ConnectWithDialer(ctx, "tcp", f.Addr, f.User, f.Password, "", dialer(ctx), func(c *client.Conn) error {
		c.SetTLSConfig(f.TLS)
		c.ReadTimeout, c.WriteTimeout = patience, patience
		return nil
	})
	if err != nil {
		return explain(err)
	}
	defer func() { _ = conn.Quit() }()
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

func (s server) flavor() string {
	if strings.Contains(s.conn.GetServerVersion(), "MariaDB") {
		return mysql.MariaDBFlavor
	}
	return mysql.MySQLFlavor
}
