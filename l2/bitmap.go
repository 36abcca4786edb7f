package l2

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/internal/bloom"
	"github.com/tiercache/tiercache/invalidation"
)

const (
	bitmapHeaderSize = 128
	mergeChunk       = 8 << 10 // small enough that no step stalls Redis
	probesPerCall    = 250
)

// ErrBuildLost means that a Build has lapsed or been evicted.
var ErrBuildLost = errors.New("the bitmap being built was lost from Redis")

// Bitmap is one of a cache's two Bloom bitmaps. One is in use while the other is built; keeping them
// apart, with no rename, lets them live in different cluster slots.
type Bitmap struct {
	cache   string
	key     string
	token   Token // empty if there is no bitmap
	Ready   bool
	Shape   bloom.Shape
	Stamp   Stamp
	BuiltAt Time
	Keys    int64
	Answers []byte // to Probe: '0' for each key that is certainly absent
}

// Building reports whether some instance is building the bitmap.
func (b *Bitmap) Building() bool { return b.token != "" && !b.Ready }

func (b *Bitmap) parse(header string) {
	if len(header) != bitmapHeaderSize {
		return
	}
	field := func(i int) int64 {
		n, _ := strconv.ParseInt(header[17+16*i:33+16*i], 10, 64)
		return n
	}
	b.Ready, b.token = header[0] == 'R', Token(header[1:17])
	b.Shape = bloom.Shape{Bits: uint64(field(0)), Hashes: uint64(field(1))}
	b.Stamp, b.BuiltAt, b.Keys = Stamp{field(2), field(3)}, Time(field(4)), field(5)
}

// AddToFilters adds keys to both bitmaps of their caches, in one round trip. It returns the failures, by cache.
func (s *Store) AddToFilters(ctx context.Context, textsByCache map[string][]string) map[string]error {
	var calls []*call
	var caches []string
	for cache, texts := range textsByCache {
		for _, c := range s.probes("add", cache, texts) {
			calls, caches = append(calls, c), append(caches, cache)
		}
	}
	if len(calls) == 0 || s.do(ctx, calls...) == nil {
		return nil
	}
	failures := map[string]error{}
	for i, c := range calls {
		failures[caches[i]] = cmp.Or(failures[caches[i]], c.failure)
	}
	return failures
}

// DropBitmaps has a cache's filter admit everything until it has been built again.
func (s *Store) DropBitmaps(ctx context.Context, cache string) error {
	calls := make([]*call, 2)
	for slot := range calls {
		calls[slot] = command("del", s.bitmapKey(cache, slot))
		calls[slot].logs(filtered(cache))
	}
	return s.do(ctx, calls...)
}

// filtered is logged with every change to a bitmap. A bitmap that has lost one is of no use.
func filtered(cache string) *invalidation.Write {
	return &invalidation.Write{Action: invalidation.Filtered, Cache: cache}
}

func (s *Store) bitmapKey(cache string, slot int) string {
	return s.internalKey(fmt.Sprint("filter:", cache, ":", slot))
}

// ReachesBitmaps reports whether an AddToFilters for the cache would be sent.
func (s *Store) ReachesBitmaps(cache string) bool {
	return s.Reaches(s.bitmapKey(cache, 0)) && s.Reaches(s.bitmapKey(cache, 1))
}

// probes alternate between the two bitmaps.
func (s *Store) probes(op, cache string, texts []string) (calls []*call) {
	for from := 0; from == 0 || from < len(texts); from += probesPerCall {
		args := []any{op}
		for _, text := range texts[from:min(from+probesPerCall, len(texts))] {
			h := bloom.HashOf(text)
			args = append(args, h.A, h.B)
		}
		for slot := range 2 {
			c := probeScript.call([]string{s.bitmapKey(cache, slot)}, args...)
			if c.reads = op == "ask"; !c.reads {
				c.logs(filtered(cache))
			}
			calls = append(calls, c)
		}
	}
	return calls
}

// Probe asks both of a cache's bitmaps for the keys, if any.
func (s *Store) Probe(ctx context.Context, cache string, texts []string) (bitmaps [2]Bitmap, err error) {
	for slot := range bitmaps {
		bitmaps[slot].cache, bitmaps[slot].key = cache, s.bitmapKey(cache, slot)
	}
	calls := s.probes("ask", cache, texts)
	if err := s.do(ctx, calls...); err != nil {
		return bitmaps, err
	}
	for i, c := range calls {
		if c.trip.behind != nil {
			return bitmaps, c.trip.behind
		}
		b := &bitmaps[i%2]
		if i < 2 {
			b.parse(c.reply().text(0))
		}
		b.Answers = append(b.Answers, c.reply().text(1)...)
	}
	return bitmaps, nil
}

// Build is the right to build a bitmap. It lapses 3 s after the last call.
type Build struct {
	store *Store
	cache string
	key   string
	token Token
}

// StartBuild replaces a bitmap with an empty one, or returns nil if another instance was first.
func (s *Store) StartBuild(ctx context.Context, old *Bitmap, shape bloom.Shape, stamp Stamp) (*Build, error) {
	b := &Build{store: s, cache: old.cache, key: old.key, token: NewToken()}
	header := fmt.Sprintf("B%s%016d%016d%016d%016d%016d%016d", b.token, shape.Bits, shape.Hashes, stamp.Epoch, stamp.Counter, 0, 0)
	err := b.step(ctx, "claim", string(old.token), fmt.Sprintf("%-*s", bitmapHeaderSize, header), shape.Bytes())
	if errors.Is(err, ErrBuildLost) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return b, nil
}

func (b *Build) step(ctx context.Context, op string, args ...any) error {
	c := buildScript.call([]string{b.key}, append([]any{op, string(b.token)}, args...)...)
	if op != "renew" {
		c.logs(filtered(b.cache))
	}
	if err := b.store.do(ctx, c); err != nil {
		return err
	}
	if c.reply().int(0) == 0 {
		return ErrBuildLost
	}
	return nil
}

// Renew keeps the build alive.
func (b *Build) Renew(ctx context.Context) error {
	return b.step(ctx, "renew")
}

// Finish merges the bits with the keys announced meanwhile, and puts the bitmap in use.
func (b *Build) Finish(ctx context.Context, bits []byte, keys int64, life time.Duration) error {
	offset := 0
	for chunk := range slices.Chunk(bits, mergeChunk) {
		if err := b.step(ctx, "merge", offset, chunk); err != nil {
			return err
		}
		offset += len(chunk)
	}
	return b.step(ctx, "finish", keys, life.Milliseconds())
}

// Abandon removes the unfinished bitmap, so that another instance need not wait.
func (b *Build) Abandon(ctx context.Context) {
	_ = b.step(ctx, "drop") // it expires anyway
}

// Retire removes a bitmap, unless it has been replaced.
func (s *Store) Retire(ctx context.Context, old *Bitmap) {
	if old.Ready {
		(&Build{store: s, cache: old.cache, key: old.key, token: old.token}).Abandon(ctx)
	}
}
