package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// reader turns the events of one connection into invalidations, and tracks where it could resume.
type reader struct {
	server
	stream
	term  *follow.Term[position]
	queue *follow.Queue[transaction, position]

	at            position // the last one between transactions
	inTransaction bool

	relations map[uint32]relation       // as the log last described them, by oid
	tables    map[uint32][]change.Table // the rules' tables that a relation's rows belong to
	families  []family
	types     map[uint32]baseType

	inspectAt, slotsAt time.Time
}

func newReader(s server, term *follow.Term[position], replication *pgconn.PgConn) *reader {
	return &reader{
		server: s, stream: stream{conn: replication, beat: s.Beat()}, term: term, queue: follow.NewQueue[transaction](term),
		at: term.Saved(), relations: map[uint32]relation{}, types: map[uint32]baseType{},
	}
}

func (r *reader) run(ctx context.Context) error {
	origin := r.at.Origin
	r.confirmed = func() pglogrepl.LSN {
		if saved := r.term.Saved(); saved.Origin == origin {
			return saved.LSN
		}
		return 0
	}
	if err := r.watchCatalog(ctx); err != nil {
		return err
	}
	if err := r.start(ctx, r.slot, r.publication, r.at.LSN); err != nil {
		return err
	}
	return follow.Pump(ctx, r, r.queue)
}

func (r *reader) Read(ctx context.Context, e event) error {
	switch m := e.message.(type) {
	case *pglogrepl.BeginMessage:
		r.inTransaction = true
		r.queue.Begin(transaction{id: m.Xid}, m.CommitTime)
	case *pglogrepl.CommitMessage:
		r.inTransaction = false
		r.reach(m.TransactionEndLSN)
	case *pglogrepl.RelationMessage:
		return r.describe(ctx, m)
	case *pglogrepl.InsertMessage:
		r.row(m.RelationID, r.relations[m.RelationID].image(m.Tuple))
	case *pglogrepl.UpdateMessage:
		rel := r.relations[m.RelationID] // there is no old row unless it is needed for the identity
		r.row(m.RelationID, rel.identity(m.OldTuple, m.NewTuple), rel.image(m.NewTuple, m.OldTuple))
	case *pglogrepl.DeleteMessage:
		r.row(m.RelationID, r.relations[m.RelationID].identity(m.OldTuple))
	case *pglogrepl.TruncateMessage:
		r.truncate(m.RelationIDs)
	case nil: // moves the slot on while only other tables change
		if !r.inTransaction {
			r.reach(e.sent)
		}
	}
	return r.watchCatalog(ctx)
}

func (r *reader) reach(lsn pglogrepl.LSN) {
	if lsn > r.at.LSN {
		r.at.LSN = lsn
		r.queue.Reached(r.at)
	}
}

func (r *reader) row(oid uint32, images ...change.Image) {
	for _, table := range r.tables[oid] {
		r.queue.Row(table, images...)
	}
}

func (r *reader) truncate(oids []uint32) {
	among := func(t table) bool { return slices.Contains(oids, t.OID) }
	spared := func(t table) bool { return !t.Partitioned && !among(t) }
	for _, f := range r.families {
		switch root := f.members[0]; {
		case !slices.ContainsFunc(f.members, among):
		case root.Partitioned && among(root), !slices.ContainsFunc(f.members, spared):
			r.queue.Batch().Truncate(f.table)
		default:
			r.queue.Batch().DoubtTable(f.table, change.Partial)
		}
	}
}

// describe takes note of a relation's columns, which come before its first row and after each change.
func (r *reader) describe(ctx context.Context, m *pglogrepl.RelationMessage) (err error) {
	if r.relations[m.RelationID], err = r.newRelation(ctx, m); err != nil || r.tables[m.RelationID] != nil {
		return err
	}
	// A relation that has come and gone may have been a partition. One that is still there is
	// left to watchCatalog.
	found, err := queryOne[struct{ Exists bool }](ctx, r.server, "SELECT true FROM pg_class WHERE oid = $1", m.RelationID)
	if err == nil && !found.Exists {
		r.queue.Batch().DoubtTables(change.Unnamed)
	}
	return err
}

// Mark notes where the log ends now. The commit of its message flushes the log, and only that much is sent.
func (r *reader) Mark(ctx context.Context) (passed func() bool, err error) {
	end, err := queryOne[struct{ LSN pglogrepl.LSN }](ctx, r.server, "SELECT pg_logical_emit_message(true, 'tiercache', '')::text")
	return func() bool { return r.at.LSN >= end.LSN }, err
}
