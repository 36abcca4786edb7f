package binlog

import (
	"context"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

const (
	// probeEvery is how often the reader looks around. That also keeps its connection from being closed as idle.
	probeEvery = time.Second
	// maxProbes are remembered. Past that, the lag is overstated.
	maxProbes = 3600
)

// progress is how far the reader has come, against where the log ends.
type progress struct {
	// readTo is zero until the file is known to be the right one. Unlike a position to resume from, it also passes
	// what is no transaction, since the log may end with that.
	readTo mysql.Position
	probes []probe // not yet passed, the oldest first

	probeAt    time.Time
	amongPeers bool // as of the last look around
}

// probe is where the log ended at one time.
type probe struct {
	end position
	at  time.Time
}

func (p *progress) hasPassed(end position) bool {
	return p.readTo.Name != "" && p.readTo.Compare(end.inLog()) >= 0
}

// Mark needs no marker, and so no right to write: a commit is in the log before it returns.
func (r *reader) Mark(context.Context) (follow.Mark, error) {
	if err := r.lookAround(); err != nil {
		return follow.Mark{}, err
	}
	replica, err := r.isReplica() // first: one that is promoted later has logged what it applied
	if err != nil {
		return follow.Mark{}, err
	}
	status, err := r.status()
	return follow.Mark{Passed: func() bool { return r.hasPassed(status.end) }, Replica: replica || r.amongPeers}, err
}

// advance notes an event that has been read.
func (r *reader) advance(event *replication.BinlogEvent) {
	if r.at.Origin == (origin{}) || r.readTo.Name == "" && event.Header.EventType != replication.FORMAT_DESCRIPTION_EVENT {
		return
	}
	if r.readTo.Name != r.at.File {
		r.readTo = r.at.inLog()
	}
	r.readTo.Pos = max(r.readTo.Pos, event.Header.LogPos) // one that the server makes up has 0
	for len(r.probes) > 0 && r.hasPassed(r.probes[0].end) {
		r.probes = r.probes[1:]
		r.reportLag()
	}
}

// lookAround notes where the log ends, and whether the server has become a replica that logs nothing.
func (r *reader) lookAround() error {
	now := time.Now()
	if now.Before(r.probeAt) {
		return nil
	}
	r.probeAt = now.Add(probeEvery * 9 / 10) // so that no tick of Next comes just too soon
	status, err := r.status()
	if err != nil {
		return err
	}
	if !r.hasPassed(status.end) {
		r.probes = append(r.probes[:min(len(r.probes), maxProbes)], probe{status.end, now})
		r.reportLag()
	}
	if r.amongPeers, err = r.hasPeers(); err != nil {
		return err
	}
	return r.checkReplica()
}

func (r *reader) reportLag() {
	var since time.Time
	if len(r.probes) > 0 {
		since = r.probes[0].at
	}
	r.queue.Behind(since)
}
