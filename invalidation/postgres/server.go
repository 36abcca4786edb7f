package postgres

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// patience is the longest wait for a connection or a query.
const patience = 10 * time.Second

// The server's error codes.
const (
	notAuthorized         = "28000"
	wrongPassword         = "28P01"
	noDatabase            = "3D000"
	insufficientPrivilege = "42501"
	duplicateObject       = "42710"
	uniqueViolation       = "23505"
	untranslatable        = "22P05"
	undefinedObject       = "42704"
	wrongState            = "55000"
	objectInUse           = "55006"
	lockNotAvailable      = "55P03"
	undefinedFile         = "58P01"
	badDataClass          = "22"
	internalErrorClass    = "XX"
)

// noTimeouts lifts the limits that only later servers know. transaction_timeout would also end the sender, which
// replays each transaction inside one of its own.
const noTimeouts = "SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('transaction_timeout', 'idle_session_timeout')"

// configure fixes the settings that decide how values are written, and those of a role that would stop the follower.
func configure(c *pgx.ConnConfig) {
	fixed := map[string]string{
		"datestyle": "ISO", "timezone": "UTC", "bytea_output": "hex", "client_encoding": "UTF8", "extra_float_digits": "3",
		"statement_timeout": "0", "lock_timeout": "0", "idle_in_transaction_session_timeout": "0", // it has patience of its own
		"default_transaction_read_only": "off", "default_transaction_isolation": "read committed",
		"jit":                "off",   // the catalog query's estimated cost grows with any table's partitions, and compiling it takes half a second
		"synchronous_commit": "local", // the follower's own commits must not wait for a standby
		"application_name":   cmp.Or(c.RuntimeParams["application_name"], "tiercache"),
	}
	maps.DeleteFunc(c.RuntimeParams, func(name, _ string) bool { return fixed[strings.ToLower(name)] != "" || name == "replication" })
	maps.Copy(c.RuntimeParams, fixed)
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, patience)
}

// hasCode reports whether err is the server's, with one of the codes or of the classes of codes.
func hasCode(err error, codes ...string) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(e.Code, code) })
}

// explain turns the lasting faults of a connection into refusals.
func (d *database) explain(err error) error {
	switch {
	case err == nil:
	case hasCode(err, notAuthorized, wrongPassword, noDatabase):
		return follow.Refuse("%w: check the user, password, database and sslmode in Options.URL, and the server's pg_hba.conf", err)
	case hasCode(err, insufficientPrivilege):
		user := quote(d.connection.User)
		return follow.Refuse("%w: on RDS and Aurora grant the role rds_replication, or else run ALTER ROLE %s REPLICATION; GRANT CONNECT ON DATABASE %s TO %s;",
			err, user, quote(cmp.Or(d.connection.Database, d.connection.User)), user)
	case hasCode(err, undefinedObject, badDataClass):
		return follow.Refuse("%w: correct that setting in Options.URL", err)
	case follow.IsBadCertificate(err):
		return follow.Refuse("%w: check the host and sslrootcert in Options.URL", err)
	case !hasCode(err, "") && strings.Contains(err.Error(), "server refused TLS") && len(d.connection.Fallbacks) == 0: // pgx has only this text for it
		return follow.Refuse("%w: set ssl=on in the server, or change sslmode in Options.URL", err)
	}
	return err
}

func quote(names ...string) string { return pgx.Identifier(names).Sanitize() }

// literal quotes a name for a connection that takes no parameters.
func literal(name string) string {
	return "E'" + strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(name) + "'"
}

// server is a connection for queries.
type server struct {
	*database
	conn        *pgx.Conn
	publication string // set by withPublication
}

func (d *database) withServer(ctx context.Context, use func(server) error) error {
	conn, err := pgx.ConnectConfig(ctx, d.connection)
	if err != nil {
		return d.explain(err)
	}
	defer hangUp(ctx, conn.PgConn())
	if err := execSimple(ctx, conn.PgConn(), noTimeouts); err != nil {
		return err
	}
	return use(server{database: d, conn: conn})
}

func hangUp(ctx context.Context, conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket closes either way
}

func execSimple(ctx context.Context, conn *pgconn.PgConn, sql string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return conn.Exec(ctx, sql).Close()
}

func (s server) exec(ctx context.Context, sql string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := s.conn.Exec(ctx, sql, args...)
	return err
}

// query returns rows whose columns are the fields of T, in order.
func query[T any](ctx context.Context, s server, sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	rows, _ := s.conn.Query(ctx, sql, args...) // rows has the error too
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}

// queryOne is query for one row. It returns the zero T if there is none.
func queryOne[T any](ctx context.Context, s server, sql string, args ...any) (row T, err error) {
	rows, err := query[T](ctx, s, sql, args...)
	if len(rows) > 0 {
		row = rows[0]
	}
	return row, err
}
