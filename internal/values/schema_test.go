package values_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/values"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/valuetest"
)

// deploy is what a build with the type New makes of the entries of one with the type Old.
type deploy struct{ reads, grew, opens bool }

func from[Old, New any](c codec.Codec) deploy {
	GinkgoHelper()
	before, after := handler[Old](c), handler[New](c)
	return deploy{after.Schema.Reads(before.Schema.Encode()), after.Schema.GrewFrom(before.Shape), after.Opens(before.Shape)}
}

var (
	grown     = deploy{reads: true, grew: true}
	reshaped  = deploy{reads: true} // only a registered schema shows that it can be read
	unrelated = deploy{}
)

type (
	idOnly     struct{ ID int64 }
	titledClan struct {
		ID    int64
		Title string
	}
)

var _ = DescribeTableSubtree("A schema", func(c codec.Codec) {
	DescribeTable("tells what a change of type means for stored values", func(change func(codec.Codec) deploy, want deploy) {
		Expect(change(c)).To(Equal(want))
	},
		Entry("none", from[guild, guild], deploy{true, true, true}),
		Entry("a field added", from[idOnly, guild], grown),
		Entry("fields added here and there", from[struct{ B, D int }, struct{ A, B, C, D, E int }], grown),
		Entry("a field added deep inside", from[box[map[string][]*idOnly], box[map[string][]*guild]], grown),
		Entry("a type that becomes recursive", from[*struct{ Next *node }, *node], reshaped),
		Entry("a field removed", from[guild, idOnly], reshaped),
		Entry("fields reordered", from[struct{ A, B int }, struct{ B, A int }], reshaped),
		Entry("fields gathered in an embedded struct", from[guild, struct{ guild }], reshaped),
		Entry("one struct gains a field and another loses one", from[struct {
			A idOnly
			B guild
		}, struct {
			A titledClan
			B idOnly
		}], reshaped),
		Entry("a field renamed", from[guild, titledClan], unrelated),
		Entry("a field renamed deep inside", from[box[[]guild], box[[]titledClan]], unrelated),
		Entry("a field renamed by its tag", from[idOnly, struct {
			ID int64 `json:"key" msgpack:"key"`
		}], unrelated),
		Entry("a field moved to an inner struct", from[struct {
			Name  string
			Guild idOnly
		}, struct{ Guild guild }], unrelated),
		Entry("a field narrowed", from[idOnly, struct{ ID int8 }], unrelated),
		Entry("a number turned into a time", from[box[int64], box[time.Time]], unrelated),
		Entry("a field given marshalers", from[box[float64], box[cents]], unrelated),
		Entry("an array shortened", from[box[[3]int], box[[2]int]], unrelated),
		Entry("a map's keys retyped", from[map[int]int, map[string]int], unrelated),
	)

	It("reads nothing of another version or codec", func() {
		ours := handler[guild](c)
		for _, theirs := range []*valuetest.Handler[guild]{Must(valuetest.For[guild](c, 1, false)), handler[guild](codec.Compress(c))} {
			Expect(ours.Schema.Reads(theirs.Schema.Encode())).To(BeFalse())
			Expect(ours.Schema.GrewFrom(theirs.Shape)).To(BeFalse())
		}
	})
}, Entry("under msgpack", nil), Entry("under JSON", codec.JSON()), Entry("under compression", codec.Compress(nil)))

var _ = Describe("A schema", func() {
	It("is the one already stored in Redis", func() {
		const golden = `1 68bc7205 {"codec":"msgpack","version":0,"types":[` +
			`{"kind":"struct","fields":[{"name":"id","type":1},{"name":"Seen","type":2},{"name":"Motto","type":6}]},{"kind":"int64"},` +
			`{"kind":"map","of":[3,4]},{"kind":"string"},{"kind":"ptr","of":[5]},{"kind":"time"},{"kind":"sealed b723237a647b520d"}]}`
		type sample struct {
			ID    int64 `msgpack:"id"`
			Seen  map[string]*time.Time
			Motto nullable
		}
		Expect(string(handler[sample](nil).Schema.Encode())).To(Equal(golden))
		Expect(handler[sample](nil).Schema.Reads([]byte(golden))).To(BeTrue())
	})

	It("takes no change where fields are not found by name", func() {
		type (
			one struct {
				_msgpack struct{} `msgpack:",as_array"` //nolint:unused // msgpack reads its tag
				A        int
			}
			two struct {
				_msgpack struct{} `msgpack:",as_array"` //nolint:unused // msgpack reads its tag
				A, B     int
			}
		)
		Expect(from[one, two](nil)).To(Equal(unrelated))
		Expect(from[map[idOnly]int, map[guild]int](nil)).To(Equal(unrelated))
		Expect(from[idOnly, guild](gobCodec{"gob"})).To(Equal(unrelated))
	})

	It("takes no removal of a field that the decoder would mistake or miss", func() {
		Expect(from[struct{ Name, NAME string }, struct{ Name string }](codec.JSON())).To(Equal(unrelated))
		Expect(from[struct {
			A, B string `msgpack:",intern"`
		}, struct {
			B string `msgpack:",intern"`
		}](nil)).To(Equal(unrelated))
	})
})

var _ = Describe("A field that is hidden from JSON", func() {
	type (
		untagged struct {
			Name     string
			Password string `json:"-"`
		}
		leftOut struct {
			Name     string
			Password string `json:"-" msgpack:"-"`
		}
		kept struct {
			Name     string
			Password string `json:"-" msgpack:"Password"`
		}
		renamed struct {
			Name     string
			Password string `json:"-" msgpack:"pw"`
		}
	)
	storing := codec.MsgpackStoring("Password")

	It("is refused at any depth, with the remedies", func() {
		for _, c := range []codec.Codec{nil, codec.Compress(nil), codec.MsgpackStoring("Other")} {
			Expect(valuetest.For[box[[]*untagged]](c, 0, false)).Error().To(MatchError(MatchRegexp(
				`field Part\[\].Password .*in clear.*msgpack:"-".*msgpack:"Password".*MsgpackStoring\("Password"\)`)))
		}
	})

	It("can be stored on purpose without editing the type, under the same shape", func() {
		expectKept(storing, untagged{"ann", "sesame"})
		Expect(handler[untagged](storing).Shape).To(Equal(shape[struct{ Name, Password string }]()))
	})

	It("loses no stored value when it is tagged", func() {
		before, e := handler[[]untagged](storing), values.Encoded{Payload: encode(storing, []untagged{{"ann", "sesame"}})}
		Expect(handler[[]leftOut](nil).Opens(before.Shape)).To(BeTrue())
		Expect(handler[[]leftOut](nil).Decode(e)).To(Equal([]leftOut{{Name: "ann"}}))
		Expect(handler[[]kept](nil).Opens(before.Shape)).To(BeTrue())
		Expect(handler[[]kept](nil).Decode(e)).To(Equal([]kept{{"ann", "sesame"}}))
	})

	It("loses none when the same deploy adds a field", func() {
		type grownToo struct {
			Name     string
			Password string `json:"-" msgpack:"-"`
			Device   string
		}
		Expect(handler[grownToo](nil).Schema.GrewFrom(handler[untagged](storing).Shape)).To(BeTrue())
	})

	It("is never read as zero from an entry that lacks it", func() {
		Expect(handler[renamed](nil).Opens(handler[untagged](storing).Shape)).To(BeFalse())
		Expect(handler[kept](nil).Opens(shape[leftOut]())).To(BeFalse())
	})
})
