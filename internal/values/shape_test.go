package values_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/testkit/valuetest"
)

func shape[V any]() uint64 { return handler[V](nil).Shape }

var _ = Describe("A shape", func() {
	It("is the one already stored in Redis", func() {
		Expect([]uint64{shape[string](), shape[player](), shape[*node](), handler[player](codec.Compress(codec.JSON())).Shape}).
			To(Equal([]uint64{15105106122146896399, 5820126341883395772, 5878955747546930108, 10676997272746068855}))
	})

	It("ignores the names of types, other packages' tags and fields that are left out", func() {
		type (
			id   int64
			clan struct {
				ID   id `db:"id"`
				Name string
				Memo string `msgpack:"-"`
			}
			link struct{ Next, Other *link }
		)
		Expect(shape[clan]()).To(Equal(shape[guild]()))
		Expect(shape[*link]()).To(Equal(shape[*node]()))
		Expect(shape[struct{ clan }]()).To(Equal(shape[struct{ guild }]()))
	})

	It("keeps the name of an embedded type where it is stored", func() {
		type (
			A struct{ ID int }
			B struct{ ID int }
		)
		Expect(shape[struct {
			Key int `msgpack:"ID"`
			A
		}]()).NotTo(Equal(shape[struct {
			Key int `msgpack:"ID"`
			B
		}]()))
		c := gobCodec{"gob"}
		Expect(handler[struct{ A }](c).Shape).NotTo(Equal(handler[struct{ B }](c).Shape))
	})

	It("changes with any field, the codec and the version", func() {
		second, err := valuetest.For[struct{ Gold int }](nil, 2, false)
		Expect(err).NotTo(HaveOccurred())
		shapes := []uint64{
			shape[struct{ Gold int }](),
			second.Shape,
			handler[struct{ Gold int }](codec.JSON()).Shape,
			handler[struct{ Gold int }](codec.Compress(nil)).Shape,
			shape[struct{ Coins int }](),
			shape[struct{ Gold int8 }](),
			shape[struct{ Gold *int }](),
			shape[struct{ Gold, Gems int }](),
			shape[struct {
				Gold int `msgpack:"g"`
			}](),
			shape[struct{ Gold [2]int }](),
			shape[struct{ Gold [3]int }](),
			shape[struct{ Gold map[int]guild }](),
			shape[struct{ Gold map[string]guild }](),
			shape[struct{ Gold map[string]item }](),
			shape[struct{ Armed bool }](),
			shape[explosive](), // the same fields, with a marshaler
		}
		for i, s := range shapes {
			Expect(shapes[:i]).NotTo(ContainElement(s), "shape %d", i)
		}
	})
})
