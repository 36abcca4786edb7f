package postgres

import (
	"context"

	"github.com/jackc/pglogrepl"
)

// position is a place between two transactions, up to which everything has been invalidated.
type position struct {
	Origin origin        `json:"origin"`
	LSN    pglogrepl.LSN `json:"lsn"`
	// Tables are the shapes for which the caches have been cleared. It is replaced, never changed.
	Tables []tableShape `json:"tables"`
	// Publishing is the version of the publication's options for which they have.
	Publishing int64     `json:"publishing,omitzero"`
	Run        serverRun `json:"run,omitzero"`
}

// origin is the history that a position belongs to.
type origin struct {
	System      string        `json:"system"`
	Timeline    int32         `json:"timeline"`
	Publication uint32        `json:"publication"`
	SlotMade    pglogrepl.LSN `json:"slot_made"`
}

// serverRun tells one run of the server from the next. A restored disk has the same system, timeline and slots.
type serverRun struct {
	Started int64 `json:"started"`
	// Recovered is where the log ended after a crash, or 0 after a clean start. The server starts again after one
	// process's crash without changing Started.
	Recovered pglogrepl.LSN `json:"recovered,omitzero"`
}

// present is the server as a position is judged by it.
type present struct {
	origin
	serverRun
	end pglogrepl.LSN
	// cleanStart is where the log ended when the server was last shut down cleanly, or 0 if that is unknown.
	cleanStart pglogrepl.LSN
}

func (s server) readPresent(ctx context.Context, system pglogrepl.IdentifySystemResult, publication uint32) (now present, err error) {
	now.origin, now.end = origin{System: system.SystemID, Timeline: system.Timeline, Publication: publication}, system.XLogPos
	now.serverRun, err = queryOne[serverRun](ctx, s, `SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::bigint,
		coalesce(pg_last_wal_replay_lsn(), '0/0')::text`)
	if err != nil {
		return now, err
	}
	// Only the checkpoint of a shutdown begins and ends at one place.
	const checkpointSize = 160 // with the header of a page, should it cross into one
	last, err := queryOne[struct{ LSN pglogrepl.LSN }](ctx, s, "SELECT redo_lsn::text FROM pg_control_checkpoint() WHERE redo_lsn = checkpoint_lsn")
	if last.LSN != 0 {
		now.cleanStart = last.LSN + checkpointSize
	}
	if hasCode(err, "") { // a hosted server may not tell
		err = nil
	}
	return now, err
}

const failedOver = "the database has failed over, or has been restored"

// fault says why the log cannot be read on from p, or nothing if it can.
func (p position) fault(now present, slot slot) string {
	switch {
	case p.Origin.System != now.System || p.Origin.Timeline != now.Timeline:
		return failedOver
	case p.LSN > now.end || p.restartedSince(now) && p.LSN > max(now.Recovered, now.cleanStart):
		return "the server has started again, and its log may have gone back, as on a restored disk"
	case p.Origin.Publication != now.Publication:
		return "the publication has been replaced"
	case !slot.Exists:
		return "the slot is gone"
	case !slot.Usable:
		return "the server has removed log that the slot needs, as max_slot_wal_keep_size lets it"
	case slot.Confirmed > p.LSN: // only what Redis holds is ever confirmed
		return "the slot is ahead of Redis, which has lost writes; or a fleet with another Redis uses it, and needs its own Options.Name"
	}
	return ""
}

func (p position) restartedSince(now present) bool {
	return p.Run != serverRun{} && p.Run != now.serverRun
}

// crashedSince reports whether the server may have lost asynchronous commits, which loaders saw and no log has.
func (p position) crashedSince(now present) bool { return p.restartedSince(now) && now.Recovered != 0 }
