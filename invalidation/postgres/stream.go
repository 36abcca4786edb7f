package postgres

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	// maxSilence is long because a server that is decoding a large transaction answers late. A dead
	// one is noticed sooner, by the queries.
	maxSilence = 2 * time.Minute
	// maxValue is what is kept of a column, which bounds the events in hand. No key is nearly as long.
	maxValue = 4096
)

// event is a change, or word of how far the server has sent the log, or (zero) only time passing.
type event struct {
	message pglogrepl.Message
	sent    pglogrepl.LSN
}

// stream is the replication connection. One goroutine both reads and writes it.
type stream struct {
	conn      *pgconn.PgConn
	beat      time.Duration
	confirmed atomic.Uint64 // an LSN; 0 confirms nothing

	confirmAt, heardAt time.Time
	watchContext       sync.Once
}

func (d *database) connectForReplication(ctx context.Context) (*pgconn.PgConn, error) {
	config := d.connection.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, d.explain(err)
	}
	setUp := noTimeouts
	// Asked for UTF-8, the sender fails at a row with other bytes in any column. SQL_ASCII stores whatever it is given.
	if encoding := conn.ParameterStatus("server_encoding"); encoding == "SQL_ASCII" || d.untranslated.Load() {
		setUp += "; SET client_encoding = " + literal(encoding)
	}
	if err := execSimple(ctx, conn, setUp); err != nil {
		hangUp(ctx, conn)
		return nil, err
	}
	return conn, nil
}

func (s *stream) start(ctx context.Context, slot, publication string, from pglogrepl.LSN) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	s.heardAt = time.Now()
	return streamFailure(pglogrepl.StartReplication(ctx, s.conn, slot, from, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names '" + quote(publication) + "'"}, // it has no quotation marks of its own
	}))
}

// Next waits for an event, for one beat at most. It confirms the position once in each.
func (s *stream) Next(ctx context.Context) (event, error) {
	now := time.Now()
	if !now.Before(s.confirmAt) {
		if err := s.beginBeat(ctx, now); err != nil {
			return event{}, err
		}
	}
	received, err := s.conn.ReceiveMessage(context.Background())
	if pgconn.Timeout(err) && ctx.Err() == nil && time.Since(s.heardAt) < maxSilence {
		return event{}, nil
	}
	if err != nil {
		return event{}, err
	}
	s.heardAt = now // early by a beat at most
	switch m := received.(type) {
	case *pgproto3.CopyData:
		e, err := parse(m.Data)
		if err != nil {
			return e, fmt.Errorf("%w: %w", errPositionLost, err)
		}
		return e, nil
	case *pgproto3.ErrorResponse:
		return event{}, streamFailure(pgconn.ErrorResponseToPgError(m))
	case *pgproto3.CopyDone, *pgproto3.CommandComplete:
		return event{}, errors.New("the server has ended the replication")
	}
	return event{}, nil
}

// beginBeat confirms the position, and has reads end with the beat or with ctx, which is the same at
// every call. A context for each message would cost more than reading it.
func (s *stream) beginBeat(ctx context.Context, now time.Time) error {
	s.confirmAt = now.Add(s.beat)
	socket := s.conn.Conn()
	s.watchContext.Do(func() { context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Now()) }) })
	if err := cmp.Or(socket.SetReadDeadline(s.confirmAt), ctx.Err()); err != nil {
		return err
	}
	if err := pglogrepl.SendStandbyStatusUpdate(ctx, s.conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: pglogrepl.LSN(s.confirmed.Load())}); err != nil {
		return err
	}
	// The slot keeps that position. A sender whose last report has none is never chosen as a synchronous standby,
	// which would make commits wait for the follower in place of a real one.
	return pglogrepl.SendStandbyStatusUpdate(ctx, s.conn, pglogrepl.StandbyStatusUpdate{ReplyRequested: true})
}

// streamFailure tells a log that cannot be read from a link or a server that failed.
func streamFailure(err error) error {
	if !hasCode(err, untranslatable) && hasCode(err, undefinedObject, undefinedFile, wrongState, badDataClass, internalErrorClass) {
		return fmt.Errorf("%w: %w", errPositionLost, err)
	}
	return err
}

func parse(data []byte) (event, error) {
	if body, ok := bytes.CutPrefix(data, []byte{pglogrepl.PrimaryKeepaliveMessageByteID}); ok {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(body)
		return event{sent: keepalive.ServerWALEnd}, err
	}
	body, ok := bytes.CutPrefix(data, []byte{pglogrepl.XLogDataByteID})
	if !ok {
		return event{}, nil
	}
	record, err := pglogrepl.ParseXLogData(body)
	if err != nil || len(record.WALData) == 0 {
		return event{}, err
	}
	message, err := pglogrepl.Parse(record.WALData)
	switch m := message.(type) {
	case *pglogrepl.InsertMessage:
		shorten(m.Tuple)
	case *pglogrepl.UpdateMessage:
		omitUnchanged(m)
		shorten(m.OldTuple)
		shorten(m.NewTuple)
	case *pglogrepl.DeleteMessage:
		shorten(m.OldTuple)
	}
	return event{message: message}, err
}

// omitUnchanged leaves out of the new row what a whole old row has too, as the server does with TOASTed values.
// They must be compared before they are shortened.
func omitUnchanged(m *pglogrepl.UpdateMessage) {
	if m.OldTupleType != pglogrepl.UpdateMessageTupleTypeOld || len(m.OldTuple.Columns) != len(m.NewTuple.Columns) {
		return
	}
	for i, c := range m.NewTuple.Columns {
		if old := m.OldTuple.Columns[i]; c.DataType == old.DataType && bytes.Equal(c.Data, old.Data) {
			c.DataType, c.Data = pglogrepl.TupleDataTypeToast, nil
		}
	}
}

// shorten gives a row its own memory, since the connection reuses its buffer, and little of it.
func shorten(row *pglogrepl.TupleData) {
	if row == nil {
		return
	}
	size := 0
	for _, c := range row.Columns {
		size += min(len(c.Data), maxValue)
	}
	own := make([]byte, 0, size)
	for _, c := range row.Columns {
		from := len(own)
		own = append(own, c.Data[:min(len(c.Data), maxValue)]...)
		c.Data = own[from:]
	}
}
