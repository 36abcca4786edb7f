package peers

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/bench/internal/rig"
)

// BenchmarkHitRatioZipf is the share of a million reads, over 100,000 keys, that the in-process tier
// answers. It runs without Redis, which has no say in that. rueidisaside cannot, and is left out.
func BenchmarkHitRatioZipf(b *testing.B) { hitRatios(b, rig.Zipf[string](100_000)) }

// BenchmarkHitRatioTrace is the same for the trace that $TRACE names.
func BenchmarkHitRatioTrace(b *testing.B) {
	path := os.Getenv("TRACE")
	if path == "" {
		fmt.Println("TRACE is not set, so hit ratios are measured on Zipf keys only.")
		b.SkipNow()
	}
	requests, err := readTrace(path)
	if err != nil {
		b.Fatalf("TRACE=%s: %v", path, err)
	}
	hitRatios(b, requests)
}

func hitRatios(b *testing.B, requests []rig.Request[string]) {
	for _, entries := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("entries=", entries), func(b *testing.B) {
			compare(b, func(b *testing.B, lib library) {
				rig.Repeat(b, func(tb testing.TB) rig.Figures {
					s := rig.Setup{DB: new(rig.Database), Entries: entries}
					in := lib.Open(tb, s)
					for _, r := range requests {
						if p, err := in.Get(r.Key); rig.Check(r.ID, p, err) != nil {
							tb.Fatal(rig.Check(r.ID, p, err))
						}
					}
					if in.Len != nil && in.Len() > entries*101/100 {
						tb.Fatalf("it holds %d entries", in.Len())
					}
					return rig.Figures{"hit-%": 100 - 100*float64(s.DB.Queries.Load())/float64(len(requests))}
				})
			}, tiercacheShared, otterCache, ristretto, sturdy, goRedisCache)
		})
	}
}

// readTrace reads the ARC format, gzipped if the name ends in .gz. A line gives a first key and a
// count of consecutive keys; further fields are ignored.
func readTrace(path string) (requests []rig.Request[string], err error) {
	const maxRequests = 50_000_000
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	var text io.Reader = file
	if strings.HasSuffix(strings.ToLower(path), ".gz") {
		if text, err = gzip.NewReader(file); err != nil {
			return nil, err
		}
	}
	lines := bufio.NewScanner(text)
	for n := 1; lines.Scan(); n++ {
		if strings.TrimSpace(lines.Text()) == "" {
			continue
		}
		var first, count int64
		if _, err := fmt.Sscanf(lines.Text(), "%d %d", &first, &count); err != nil || first < 0 || count < 0 {
			return nil, fmt.Errorf("line %d is %.40q: want a first key and a count, or a name that ends in .gz if it is gzipped", n, lines.Text())
		}
		if count > int64(maxRequests-len(requests)) {
			return nil, fmt.Errorf("line %d: over %d requests; use a part of the trace", n, maxRequests)
		}
		for i := range count {
			requests = append(requests, rig.RequestFor[string](first+i))
		}
	}
	if lines.Err() == nil && len(requests) == 0 {
		return nil, errors.New("it holds no requests")
	}
	return requests, lines.Err()
}
