package validity

import "github.com/tiercache/tiercache/internal/clock"

// doubts are the latest events that made every copy Doubtful, oldest first.
type doubts struct {
	latest    []doubt
	forgotten Seq // the last that is not among them
}

type doubt struct {
	seq Seq
	at  clock.Time
}

const doubtsKept = 64

func (d *doubts) add(seq Seq, at clock.Time) {
	if len(d.latest) == doubtsKept {
		d.forgotten, d.latest = d.latest[0].seq, d.latest[1:]
	}
	d.latest = append(d.latest, doubt{seq, at})
}

// DoubtedSince is when something that was good at a Seq became Doubtful: Never if it has not, and 0 if
// that was long ago.
func (l *Ledger) DoubtedSince(good Seq) clock.Time {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if good < l.doubts.forgotten {
		return 0
	}
	for _, d := range l.doubts.latest {
		if good < d.seq {
			return d.at
		}
	}
	return clock.Never
}
