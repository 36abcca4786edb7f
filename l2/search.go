package l2

import (
	"encoding/binary"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
)

// A search of the stream costs a lone read a sixth of its time. While nobody writes, a glance at the term record
// proves as much: it begins with the log's last mark, which is then the instance's.

// quietTime is how long a log must have stood still, so that few glances meet a write that is on its way.
const quietTime = 100 * time.Millisecond

// errLogMoved has a trip's reads sent again, with a search of the stream.
var errLogMoved = errors.New("the log does not end at this instance's mark")

// search is for one mark.
type search struct {
	*call
	log    Log
	mark   invalidation.Mark
	glance bool
}

func (p *pipe) searchFor(log Log, mark invalidation.Mark, glance bool) search {
	if glance {
		return search{command("getrange", p.termKey(log.Tag()), 0, markSize-1), log, mark, true}
	}
	return search{command("xrange", p.logKey(log.Tag()), mark.Number, mark.Number), log, mark, false}
}

// markSize is that of a mark as lua/log.lua writes it in the term record.
const markSize = 16 + 1 + 8

func (s *search) found() bool {
	if !s.glance {
		return invalidation.TokenOf(storedIn(s.reply().list(0))) == s.mark.Token
	}
	head, _ := s.Val().(string)
	return head == string(binary.BigEndian.AppendUint64(append(appendDigits(make([]byte, 0, markSize), s.mark.Number), ':'), s.mark.Token))
}

// stillness tells whether a log has moved lately.
type stillness struct {
	number  atomic.Int64 // of the last mark that a read has looked for
	movedAt atomic.Int64 // a clock.Time
}

func (s *stillness) quietAt(mark invalidation.Mark, now clock.Time) bool {
	if last := s.number.Load(); last != mark.Number {
		if s.number.Store(mark.Number); last != 0 {
			s.movedAt.Store(int64(now))
		}
	}
	return now.Sub(clock.Time(s.movedAt.Load())) > quietTime
}
