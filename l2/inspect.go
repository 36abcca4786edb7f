package l2

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation"
)

// Reading what lua/log.lua and lua/members.lua keep, for an operator. The scripts repair what they find, so
// this uses plain commands, which change nothing.

// LogState is what a master's log holds.
type LogState struct {
	Key    string // of the stream; "" if the master owns no slot
	Absent bool   // there is neither a stream nor a term record
	Damage string // why the next check will begin it again; "" if it is sound

	Term int64
	// These count numbers, of which an entry takes one or more.
	Length, Unpublished int64
	Overdue             time.Duration // since the unpublished entries were due
	Age                 time.Duration // since it was begun; 0 once it has been trimmed, since entries carry no time
}

// termRecord is the fields of a term record that an operator needs.
type termRecord struct {
	head                   invalidation.Mark
	published, dueAt, term int64
}

func parseTermRecord(text string) (_ termRecord, sound bool) {
	const size = 168
	if len(text) != size {
		return termRecord{}, false
	}
	sound = text[16] == ':' && text[41] == ':' && text[66] == ':'
	number := func(from, to int) int64 {
		n, err := strconv.ParseUint(text[from:to], 10, 63)
		sound = sound && err == nil
		return int64(n)
	}
	record := termRecord{invalidation.Mark{Number: number(0, 16), Token: invalidation.TokenOf(text[17:25])}, number(25, 41), number(50, 66), number(67, 80)}
	number(80, 96)  // when it was last checked
	number(96, 112) // when a replay was last claimed
	return record, sound
}

// InspectLog reads the log to which a master appends.
func (s *Store) InspectLog(ctx context.Context, master *redis.Client) (LogState, error) {
	tag, err := s.firstTagOn(ctx, master)
	if tag == "" {
		return LogState{}, err
	}
	// Writes go on meanwhile. In this order, a sound record is never behind the newest entry.
	state, batch := LogState{Key: s.logKey(tag)}, master.Pipeline()
	now := batch.Time(ctx)
	oldest, newest := batch.XRangeN(ctx, state.Key, "-", "+", 1), batch.XRevRangeN(ctx, state.Key, "+", "-", 1)
	stored := batch.Get(ctx, s.internalKey("term:{"+tag+"}"))
	if commands, err := batch.Exec(ctx); err != nil {
		for _, c := range commands {
			if c.Err() != nil && !errors.Is(c.Err(), redis.Nil) && !isWrongType(c.Err()) {
				return state, c.Err()
			}
		}
	}
	first, last := firstEntry(oldest.Val()), firstEntry(newest.Val())
	record, sound := parseTermRecord(stored.Val())
	switch noRecord := errors.Is(stored.Err(), redis.Nil); {
	case isWrongType(newest.Err()):
		state.Damage = "it is not a stream"
	case isWrongType(stored.Err()):
		state.Damage = "its term record is not a string"
	case noRecord && last.Number == 0:
		state.Absent = true
	case noRecord:
		state.Damage = "its term record is missing"
	case !sound:
		state.Damage = "its term record is corrupt"
	case last.Number == 0:
		state.Damage = "its stream is missing"
	}
	if state.Absent || state.Damage != "" {
		return state, nil
	}

	id := strconv.FormatInt(record.head.Number, 10)
	head, err := master.XRange(ctx, state.Key, id, id).Result()
	if err != nil {
		return state, err
	}
	if last.Number > record.head.Number || firstEntry(head).Mark != record.head {
		state.Damage = "its stream and its term record disagree"
		return state, nil
	}
	state.Term, state.Length, state.Unpublished = record.term, record.head.Number-first.Number+1, record.head.Number-record.published
	if state.Unpublished > 0 {
		state.Overdue = max(micros(now.Val().UnixMicro()-record.dueAt), 0)
	}
	if first.Action() == invalidation.Begun { // which is no write, and whose number is its time
		state.Length, state.Age = state.Length-1, max(micros(now.Val().UnixMicro()-first.Number), 1)
	}
	return state, nil
}

// firstTagOn finds a master's own log as the instances do. It is "" if the master owns no slot.
func (s *Store) firstTagOn(ctx context.Context, master *redis.Client) (string, error) {
	if !s.Clustered() {
		return FirstLog, nil
	}
	for i := range everySlot {
		owner, err := s.cluster.MasterForKey(ctx, strconv.Itoa(i))
		if err != nil {
			return "", err
		}
		if owner.Options().Addr == master.Options().Addr {
			return strconv.Itoa(i), nil
		}
	}
	return "", nil
}

// firstEntry is zero if there is none.
func firstEntry(messages []redis.XMessage) (e invalidation.Entry) {
	if len(messages) == 0 {
		return e
	}
	id, _, _ := strings.Cut(messages[0].ID, "-")
	stored, _ := messages[0].Values["e"].(string)
	if b := (invalidation.Batch{}); b.AppendStored(stored) && len(b.Entries) == 1 {
		e = b.Entries[0]
	}
	e.Number = reply{id}.number(0)
	return e
}

func isWrongType(err error) bool { return redis.HasErrorPrefix(err, "WRONGTYPE") }

// Census is what the table of members holds.
type Census struct {
	Key    string
	Damage string // why the next renewal will begin it again; "" if it is sound

	Members  int
	Owing    int              // those of them whose outbox is not empty
	Settings map[Settings]int // to how many of them have those
	Leftover string           // the key of the last release's counts of writes, if it is still there
}

var (
	// A member's field has its last renewal, the version that it has applied, whether it is idle, and its profile.
	memberField = regexp.MustCompile(`^(\d{16})\d{16}([01])(.*)$`)
	stateField  = regexp.MustCompile(`^\d{128}$`)
)

// InspectMembers reads the table of members, and leaves out those that have lapsed.
func (s *Store) InspectMembers(ctx context.Context) (Census, error) {
	census := Census{Key: s.membersKey(), Settings: map[Settings]int{}}
	master, plain := s.cfg.Redis.(*redis.Client)
	if !plain {
		var err error
		if master, err = s.cluster.MasterForKey(ctx, census.Key); err != nil { // for its clock
			return census, err
		}
	} else if found, _ := master.Exists(ctx, s.internalKey("history")).Result(); found > 0 { // a failure shows below
		census.Leftover = s.internalKey("history")
	}
	batch := master.Pipeline()
	table, now := batch.HGetAll(ctx, census.Key), batch.Time(ctx)
	_, _ = batch.Exec(ctx) // each has its own failure
	fields := table.Val()
	switch err := cmp.Or(table.Err(), now.Err()); {
	case isWrongType(err):
		census.Damage = "it is not a hash"
	case err != nil:
		return census, err
	case fields["state"] != "" && !stateField.MatchString(fields["state"]):
		census.Damage = "its state is corrupt"
	default:
		census.count(fields, now.Val())
	}
	return census, nil
}

func (c *Census) count(fields map[string]string, now time.Time) {
	for id, value := range fields {
		member := memberField.FindStringSubmatch(value)
		if len(id) != len(hex(0)) || member == nil || now.Sub(time.UnixMicro(reply{member[1]}.number(0))).Abs() > MemberTerm {
			continue
		}
		if c.Members++; member[2] == "0" {
			c.Owing++
		}
		for line := range strings.Lines(fields["p:"+member[3]]) {
			var s Settings
			if _, err := fmt.Sscanf(line, settingsLine, &s.Cache, &s.Normalized, &s.Strong, &s.Filtered, &s.ReplicaLag); err == nil {
				s.ReplicaLag *= time.Microsecond
				c.Settings[s]++
			}
		}
	}
}
