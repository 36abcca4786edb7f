package values_test

import (
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/codec"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/valuetest"
)

type item struct {
	ID    int64
	Name  string
	Count int
}

type guild struct {
	ID   int64
	Name string
}

type player struct {
	ID        int64
	Name      string
	Level     int
	Gold      int64
	LastLogin time.Time
	Guild     *guild
	Items     []item
	Friends   []int64
	Stats     map[string]int
}

func newPlayer(items int) player {
	p := player{
		ID: 42, Name: "player-42", Level: 60, Gold: 1 << 40, LastLogin: time.Unix(1_700_000_000, 5),
		Guild:   &guild{7, "guild-7"},
		Friends: []int64{1001, 1002, 1003, 1004, 1005},
		Stats:   map[string]int{"str": 10, "dex": 12, "int": 300, "luck": 1},
	}
	for i := range items {
		p.Items = append(p.Items, item{int64(i), "item-" + strconv.Itoa(i), i})
	}
	return p
}

func BenchmarkPlayer(b *testing.B) {
	h, err := valuetest.For[player](nil, 0, false)
	if err != nil {
		b.Fatal(err)
	}
	for _, items := range []int{2, 20} {
		want := newPlayer(items)
		stored, _, err := h.RoundTrip(want)
		if err != nil {
			b.Fatal(err)
		}
		run := func(name string, get func() (player, error)) {
			b.Run(strconv.Itoa(items)+"-items/"+name, func(b *testing.B) {
				b.ReportAllocs()
				var got player
				for b.Loop() {
					got, err = get()
				}
				if err != nil || !reflect.DeepEqual(got, want) {
					b.Fatalf("got %v, %v", got, err)
				}
			})
		}
		run("Decode-by-msgpack", func() (p player, err error) {
			err = msgpack.Unmarshal(stored.Payload, &p)
			return p, err
		})
		run("Decode", func() (player, error) { return h.Decode(stored) })
		run("RoundTrip-by-msgpack", func() (p player, err error) {
			err = msgpack.Unmarshal(Must(msgpack.Marshal(&want)), &p)
			return p, err
		})
		run("RoundTrip", func() (player, error) {
			_, p, err := h.RoundTrip(want)
			return p, err
		})
		run("Copy", func() (player, error) { return h.Copy(want), nil })
	}
}

// BenchmarkRoundTrip reports the median ratio of what a cache does for each load to the codec's own encode and decode.
func BenchmarkRoundTrip(b *testing.B) {
	p := newPlayer(20)
	benchmarkRoundTrip(b, "plain", codec.Msgpack(), p.Items)
	benchmarkRoundTrip(b, "plain-json", codec.JSON(), p.Items)
	benchmarkRoundTrip(b, "time", codec.Msgpack(), p)
	benchmarkRoundTrip(b, "marshaler", codec.Msgpack(), struct {
		Items []item
		Motto nullable
	}{p.Items, nullable{"gg", true}})
	benchmarkRoundTrip(b, "any", codec.Msgpack(), map[string]any{"id": 42, "name": "ann", "gold": 1 << 40, "tags": []string{"a", "b"}})
}

// benchmarkRoundTrip alternates the two, so that a busy machine slows both alike.
func benchmarkRoundTrip[V any](b *testing.B, name string, c codec.Codec, v V) {
	h := Must(valuetest.For[V](c, 0, false))
	b.Run(name, func(b *testing.B) {
		var ratios []float64
		timed := func(roundTrip func(V) error) float64 {
			start := time.Now()
			if err := roundTrip(v); err != nil {
				b.Fatal(err)
			}
			return float64(time.Since(start))
		}
		for b.Loop() {
			bare := timed(func(v V) error { return c.Unmarshal(Must(c.Marshal(&v)), new(V)) })
			checked := timed(func(v V) error {
				_, _, err := h.RoundTrip(v)
				return err
			})
			ratios = append(ratios, checked/bare)
		}
		slices.Sort(ratios)
		b.ReportMetric(ratios[len(ratios)/2], "x-codec")
	})
}
