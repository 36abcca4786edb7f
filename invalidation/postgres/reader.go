package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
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

	reading       string   // the slot
	sender        uint32   // the server's process for the stream
	at            position // the last one between transactions
	inTransaction bool

	catalog   catalog
	digest    string                    // of the catalog, as of the last mark
	relations map[uint32]relation       // as the log last described them, by oid
	tables    map[uint32][]change.Table // the rules' tables that a relation's rows belong to
	types     map[uint32]baseType

	confirmation  confirmation
	backlog       backlog
	leftoverLooks map[leftover]int // the looks in a row at which each was there

	inspectAt, progressAt, leftoversAt time.Time
}

func newReader(s server, term *follow.Term[position], replication *pgconn.PgConn, slot string) *reader {
	return &reader{
		server: s, stream: stream{conn: replication, beat: s.Beat()}, term: term, queue: follow.NewQueue[transaction](term),
		reading: slot, sender: replication.PID(), relations: map[uint32]relation{}, types: map[uint32]baseType{},
	}
}

func (r *reader) run(ctx context.Context) error {
	if err := r.readDDL(ctx); err != nil {
		return err
	}
	r.queue.Reached(r.at)
	if err := r.start(ctx, r.reading, r.publication, r.at.LSN); err != nil {
		return err
	}
	err := follow.Pump(ctx, r, r.queue)
	if hasCode(err, untranslatable) && !r.untranslated.Swap(true) {
		return fmt.Errorf("%w: the follower goes on in the server's encoding, in which it cannot read keys outside ASCII", err)
	}
	return err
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
		r.update(m)
	case *pglogrepl.DeleteMessage:
		r.row(m.RelationID, r.relations[m.RelationID].identity(m.OldTuple))
	case *pglogrepl.TruncateMessage:
		r.truncate(m.RelationIDs)
	case nil: // moves the slot on while only other tables change
		if !r.inTransaction {
			r.reach(e.sent)
		}
	}
	return r.watch(ctx)
}

// watch does what is due of the reader's regular queries. There is an event in every beat.
func (r *reader) watch(ctx context.Context) error {
	if now := time.Now(); now.Before(r.inspectAt) && now.Before(r.progressAt) {
		return nil
	}
	if err := r.watchCatalog(ctx); err != nil {
		return err
	}
	if err := r.watchProgress(ctx); err != nil {
		return err
	}
	return r.reportLeftovers(ctx)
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

func (r *reader) update(m *pglogrepl.UpdateMessage) {
	rel := r.relations[m.RelationID] // there is no old row unless it is needed for the identity
	for _, table := range r.tables[m.RelationID] {
		r.queue.Update(table, rel.changed(m), rel.identity(m.OldTuple, m.NewTuple), rel.image(m.NewTuple, m.OldTuple))
	}
}

func (r *reader) truncate(oids []uint32) {
	among := func(t table) bool { return slices.Contains(oids, t.OID) }
	spared := func(t table) bool { return !t.Partitioned && !among(t) }
	for _, f := range r.catalog.families {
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
	// A relation that has come and gone may have been a partition, or have had the table's name. One that is still
	// there is left to watchCatalog.
	found, err := queryOne[struct{ Exists bool }](ctx, r.server, "SELECT true FROM pg_class WHERE oid = $1", m.RelationID)
	if err != nil || found.Exists {
		return err
	}
	if err := r.readDDL(ctx); err != nil { // for the table's first heir
		return err
	}
	for _, f := range r.catalog.families {
		if f.mayHaveHad(m, r.relations[m.RelationID]) {
			r.queue.Batch().DoubtTable(f.table, change.Unnamed)
		}
	}
	return nil
}

func (f family) mayHaveHad(m *pglogrepl.RelationMessage, rel relation) bool {
	root := f.members[0]
	if root.Schema == m.Namespace && root.Name == m.RelationName {
		return true
	}
	inherits := len(root.Columns) == 0 || slices.Contains(rel.names, strings.ToLower(root.Columns[0].Name))
	return inherits && (root.Partitioned || root.HadChildren)
}
