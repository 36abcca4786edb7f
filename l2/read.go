package l2

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// Read is a read under way.
type Read struct {
	trip  *trip
	index int
}

// Read starts reading a key, in a round trip shared with whoever else is reading.
func (s *Store) Read(key string) Read { return s.pipeTo(key).read(key, 0) }

// Entry waits for the result.
func (r Read) Entry() (Entry, error) { return r.entry(context.Background()) }

func (r Read) entry(ctx context.Context) (Entry, error) {
	if err := r.trip.wait(ctx); err != nil {
		return Entry{}, err
	}
	if r.trip.behind != nil {
		return Entry{}, r.trip.behind
	}
	return parseEntry(reply(r.trip.values).text(r.index)), nil
}

// Extent is how a key is read.
type Extent int

// The extents.
const (
	Whole     Extent = iota // the quickest, if the value is small
	Carefully               // whole too, but a large value holds up no other read
	HeadOnly                // enough for Entry.Checksum
)

// Reading is one key of ReadEach, and its result.
type Reading struct {
	Key    string
	Extent Extent
	Size   int // that its entry is likely to have, below LargeSize
	Entry  Entry
	Err    error

	read Read
	call *call
}

// ReadEach reads the keys that have no Err yet, and returns by the time that ctx ends.
func (s *Store) ReadEach(ctx context.Context, readings []Reading) {
	if r := &readings[0]; len(readings) == 1 && r.Err == nil && r.Extent == Whole && s.single.takeIdle(ctx) {
		t := &trip{keys: []string{r.Key}}
		if s.single.sendHere(ctx, t) {
			r.Entry, r.Err = Read{trip: t}.entry(ctx)
			return
		}
	}
	var partial []*call
	for i := range readings {
		switch r := &readings[i]; {
		case r.Err != nil:
		case r.Extent == Whole:
			r.read = s.pipeTo(r.Key).read(r.Key, r.Size)
		default:
			r.call = command("getrange", r.Key, 0, [...]int{Carefully: LargeSize, HeadOnly: 2 + guardSize + headSize}[r.Extent]-1)
			if r.call.reads, partial = true, append(partial, r.call); r.Extent == Carefully {
				r.call.size = r.Size
			}
		}
	}
	if len(partial) > 0 {
		_ = s.do(ctx, partial...) // each has its own failure
	}
	for i := range readings {
		r := &readings[i]
		if r.Err != nil {
			continue
		}
		if r.Extent == Whole {
			r.Entry, r.Err = r.read.entry(ctx)
		} else if r.Entry, r.Err = r.call.entry(); r.Extent == Carefully && r.Entry.Large() {
			r.Entry, r.Err = s.readLarge(ctx, r.Key)
		}
	}
}

// readLarge asks for the size first, since the timeout depends on it.
func (s *Store) readLarge(ctx context.Context, key string) (Entry, error) {
	size := sizeScript.call([]string{key})
	if err := s.do(ctx, size); err != nil {
		return Entry{}, err
	}
	c := command("getrange", key, 0, maxEntry)
	c.reads, c.size = true, max(int(size.reply().int(0)), LargeSize)
	_ = s.do(ctx, c)
	return c.entry()
}

// entry is the result of a GETRANGE that has been awaited.
func (c *call) entry() (Entry, error) {
	switch {
	case c.failure != nil && !errors.Is(c.failure, redis.Nil) && !redis.HasErrorPrefix(c.failure, "WRONGTYPE"):
		return Entry{}, c.failure
	case c.trip.behind != nil:
		return Entry{}, c.trip.behind
	}
	raw, _ := c.Val().(string)
	return parseEntry(raw), nil
}
