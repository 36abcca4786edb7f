// Command chart draws the README's chart from the medians of the comparison's results.
//
//	chart RESULTS SVG
package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"golang.org/x/perf/benchfmt"
	"golang.org/x/perf/benchmath"
)

// headline is a benchmark whose time per operation gets a panel.
type headline struct {
	benchmark, Title, Note string
}

var headlines = []headline{
	{"SharedZipf", "In-process hit, shared value", "time per read, Zipf over 100,000 keys, all cores"},
	{"L2Hit256Callers", "Redis hit, 256 callers", "time per read"},
	{"SharedHotKey", "In-process hit, one hot key", "time per read, all cores"},
	{"L2HitOneCaller", "Redis hit, one caller", "time per read"},
	{"PrivateCopy", "In-process hit, private copy", "time per read, Zipf over 10,000 keys, all cores"},
	{"Mixed", "95% reads, 5% writes, 4 instances", "time per operation; caches that invalidate each other"},
}

var labels = map[string]string{
	"tiercache-shared": "tiercache, Shared", "tiercache-clone": "tiercache, Clone",
	"otter-loading": "otter, stats and loader", "go-redis-csc": "go-redis, client-side cache",
	"go-redis-cache": "go-redis/cache", "map": "bare map, no lock", "rueidis": "bare rueidis GET",
	"go-redis-cache-msgpack": "go-redis/cache, msgpack", "rueidisaside-msgpack": "rueidisaside, msgpack",
}

// The layout, in pixels.
const (
	margin, top             = 24, 76
	columns, panelWidth     = 2, 428
	panelHead, panelGap     = 44, 22
	barPitch, longestBarLen = 22, 200
)

//go:embed chart.svg.tmpl
var svg string

type page struct {
	Width, Height int
	Method        string
	Panels        []panel
}

type panel struct {
	headline
	X, Y int
	Bars []bar
}

type bar struct {
	Label   string
	Ours    bool
	Seconds float64
	Y       int
	Length  float64
}

// results are the seconds per operation, by benchmark and library.
type results struct {
	samples    map[string]map[string][]float64
	cpu, cores string
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("Usage: chart RESULTS SVG")
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal("chart: ", err)
	}
}

func run(from, to string) error {
	text, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	r, err := parse(bytes.NewReader(text), from)
	if err != nil {
		return err
	}
	p, err := layOut(r)
	if err != nil {
		return err
	}
	var out bytes.Buffer
	if err := template.Must(template.New("").Parse(svg)).Execute(&out, p); err != nil {
		return err
	}
	return os.WriteFile(to, out.Bytes(), 0o644)
}

func parse(text io.Reader, name string) (results, error) {
	r, reader := results{samples: map[string]map[string][]float64{}, cores: "1"}, benchfmt.NewReader(text, name)
	for reader.Scan() {
		result, ok := reader.Result().(*benchfmt.Result)
		if !ok {
			continue
		}
		r.cpu = result.GetConfig("cpu")
		base, parts := result.Name.Parts()
		var lib string
		for _, part := range parts {
			if rest, ok := strings.CutPrefix(string(part), "/lib="); ok {
				lib = rest
			} else if part[0] == '-' {
				r.cores = string(part[1:])
			}
		}
		if seconds, ok := result.Value("sec/op"); ok {
			benchmark := string(base)
			if r.samples[benchmark] == nil {
				r.samples[benchmark] = map[string][]float64{}
			}
			r.samples[benchmark][lib] = append(r.samples[benchmark][lib], seconds)
		}
	}
	return r, reader.Err()
}

func layOut(r results) (page, error) {
	p, rounds := page{Width: margin + columns*panelWidth, Height: top}, math.MaxInt
	for row := range slices.Chunk(headlines, columns) {
		tallest := 0
		for column, h := range row {
			var bars []bar
			for lib, values := range r.samples[h.benchmark] {
				median := benchmath.AssumeNothing.Summary(benchmath.NewSample(values, &benchmath.DefaultThresholds), 0.95).Center
				bars = append(bars, bar{Label: cmp.Or(labels[lib], lib), Ours: strings.HasPrefix(lib, "tiercache"), Seconds: median})
				rounds = min(rounds, len(values))
			}
			if len(bars) == 0 {
				return p, fmt.Errorf("the results lack Benchmark%s: run the whole comparison", h.benchmark)
			}
			slices.SortFunc(bars, func(a, b bar) int { return cmp.Or(cmp.Compare(a.Seconds, b.Seconds), cmp.Compare(a.Label, b.Label)) })
			for i := range bars {
				bars[i].Y = panelHead + i*barPitch
				bars[i].Length = max(1, longestBarLen*bars[i].Seconds/bars[len(bars)-1].Seconds)
			}
			p.Panels = append(p.Panels, panel{h, margin + column*panelWidth, p.Height, bars})
			tallest = max(tallest, len(bars))
		}
		p.Height += panelHead + tallest*barPitch + panelGap
	}
	p.Method = fmt.Sprintf("Shorter is better. Medians of %s on %s cores (%s), with Redis on the same machine.",
		english.Plural(rounds, "round", ""), r.cores, r.cpu)
	return p, nil
}

// Time gives the bar's value to three digits.
func (b bar) Time() string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", b.Seconds), 64) // first, so that 999.7 ns is 1 µs
	return humanize.SI(rounded, "s")
}
