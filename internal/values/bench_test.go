package values_test

import (
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/internal/values"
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
	h, err := values.For[player](nil, 0, false)
	if err != nil {
		b.Fatal(err)
	}
	for _, items := range []int{2, 20} {
		want := newPlayer(items)
		data, err := h.Encode(want)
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
		run("bare-msgpack", func() (p player, err error) {
			err = msgpack.Unmarshal(data, &p)
			return p, err
		})
		run("Decode", func() (player, error) { return h.Decode(values.Encoded{Payload: data}) })
		run("Copy", func() (player, error) { return h.Copy(want), nil })
	}
}
