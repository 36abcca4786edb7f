package peers

import (
	"bufio"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/bench/internal/rig"
)

var (
	sizes = flag.String("entries", "300,1000,10000", "the sizes of cache at which hit ratios are measured")
	start = flag.Int("requests", 0, "replays only so many requests from the start of each trace; 0: all")
)

// BenchmarkHitRatio is the share of reads that the in-process tier answers: of Zipf reads over
// 100,000 keys, and of each trace in the directory $TRACES. It runs without Redis, which has no say
// in that, and leaves out the sizes at which every key of a trace fits.
func BenchmarkHitRatio(b *testing.B) {
	b.Run("trace=zipf", func(b *testing.B) { hitRatios(b, rig.Zipf[string](100_000)[:1<<18]) })
	dir := os.Getenv("TRACES")
	if dir == "" {
		return
	}
	files, err := os.ReadDir(dir)
	rig.Must(b, err)
	files = slices.DeleteFunc(files, func(f os.DirEntry) bool {
		return f.IsDir() || !slices.Contains([]string{".gz", ".lis", ".trace"}, strings.ToLower(filepath.Ext(f.Name())))
	})
	if len(files) == 0 {
		b.Fatalf("TRACES=%s holds no file whose name ends in .gz, .lis or .trace", dir)
	}
	for _, file := range files {
		name, _, _ := strings.Cut(file.Name(), ".")
		b.Run("trace="+name, func(b *testing.B) {
			requests, err := readTrace(filepath.Join(dir, file.Name()))
			if err != nil {
				b.Fatalf("%s: %v", file.Name(), err)
			}
			hitRatios(b, requests)
		})
	}
}

func hitRatios(b *testing.B, requests []rig.Request[string]) {
	distinct := map[int64]bool{}
	for _, r := range requests {
		distinct[r.ID] = true
	}
	for size := range strings.SplitSeq(*sizes, ",") {
		entries, err := strconv.Atoi(strings.TrimSpace(size))
		if err != nil || entries < 1 {
			b.Fatalf("%q is not a list of sizes, such as 300,1000", *sizes)
		}
		if entries >= len(distinct) {
			continue
		}
		b.Run(fmt.Sprint("entries=", entries), func(b *testing.B) {
			compare(b, func(b *testing.B, lib library) {
				rig.Repeat(b, func(tb testing.TB) rig.Figures { return rig.Figures{"hit-%": hitRatio(tb, lib, entries, requests)} })
			}, tiercacheShared, otterInline, ristretto, theineCache, freeLRU)
		})
	}
}

// hitRatio lets eviction finish after each miss. A cache that ran ahead of it would hold more than its size.
func hitRatio(tb testing.TB, lib library, entries int, requests []rig.Request[string]) float64 {
	s := rig.Setup{DB: &rig.Database{Bare: true}, Entries: entries}
	in, misses := lib.Open(tb, s), int64(0)
	for _, r := range requests {
		if p, err := in.Get(r.Key); rig.Check(r.ID, p, err) != nil {
			tb.Fatal(rig.Check(r.ID, p, err))
		}
		if queries := s.DB.Queries.Load(); queries > misses {
			if misses = queries; in.Settle != nil {
				in.Settle()
			}
		}
	}
	if held := in.Len(); held > entries*11/10 { // freelru rounds each shard up
		tb.Fatalf("it holds %d entries", held)
	}
	return 100 - 100*float64(misses)/float64(len(requests))
}

// readTrace reads the LIRS and ARC formats, gzipped if the name ends in .gz. A line gives a key, and
// in the latter a count of consecutive keys; further fields are ignored.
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
		fields := append(strings.Fields(lines.Text()), "1")
		if len(fields) == 1 || fields[0] == "*" { // LIRS traces mark their phases with a star
			continue
		}
		first, keyErr := strconv.ParseInt(fields[0], 10, 64)
		count, countErr := strconv.ParseInt(fields[1], 10, 64)
		if keyErr != nil || countErr != nil || count < 0 {
			return nil, fmt.Errorf("line %d is %.40q: want a key and perhaps a count, or a name that ends in .gz if it is gzipped", n, lines.Text())
		}
		if count > int64(maxRequests-len(requests)) {
			return nil, fmt.Errorf("line %d: over %d requests; set REQUESTS to use a part of the trace", n, maxRequests)
		}
		for i := range count {
			requests = append(requests, rig.RequestFor[string](first+i))
			if len(requests) == *start {
				return requests, nil
			}
		}
	}
	if lines.Err() == nil && len(requests) == 0 {
		return nil, errors.New("it holds no requests")
	}
	return requests, lines.Err()
}
