package values_test

import (
	"encoding/hex"
	"time"
	_ "time/tzdata" // so that the specs need no zone database on the machine

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/values"
	. "github.com/tiercache/tiercache/testkit/harness"
)

var berlin = Must(time.LoadLocation("Europe/Berlin"))

func newYear(zone *time.Location) time.Time { return time.Date(2026, 1, 1, 0, 0, 0, 0, zone) }

var _ = DescribeTableSubtree("A time", func(c codec.Codec) {
	kathmandu := time.FixedZone("NPT", 5*3600+45*60)

	DescribeTable("keeps its instant and its zone", func(t time.Time) { expectKept(c, t) },
		Entry("in UTC", newYear(time.UTC)),
		Entry("in the local zone", newYear(time.Local)),
		Entry("in a fixed zone", newYear(kathmandu)),
		Entry("in a named zone", newYear(berlin)),
		Entry("with seconds in its offset", time.Date(1880, 1, 1, 0, 0, 0, 0, berlin)),
		Entry("when it is zero", time.Time{}),
	)

	It("keeps a zone of its own, wherever it stands", func() {
		type everywhere struct {
			Mark
			List    []time.Time
			Pointer *time.Time
			ByName  map[string]time.Time
			Inside  wrapped
		}
		a, b, u := newYear(berlin), newYear(kathmandu), newYear(time.UTC)
		expectKept(c, everywhere{Mark{At: b}, []time.Time{a, a, u, b}, &a, map[string]time.Time{"a": a, "b": b, "u": u, "z": a}, wrapped{At: b}})
	})

	It("keeps its zone in fields of its own, behind pointers that may be nil", func() {
		type dates struct {
			Mark
			Ended, Never *time.Time
			Next, None   *Mark
		}
		expectKept(c, dates{Mark: Mark{At: newYear(kathmandu)}, Ended: new(newYear(berlin)), Next: &Mark{At: newYear(time.UTC)}})
	})

	It("keeps its zone when a field beside it begins to hold times in a list, or ceases to", func() {
		type before struct{ At time.Time }
		type after struct {
			At   time.Time
			Seen []time.Time
		}
		at := newYear(berlin)
		old, _, err := handler[before](c).RoundTrip(before{at})
		Expect(err).NotTo(HaveOccurred())
		Expect(handler[after](c).Decode(old)).To(Equal(after{At: at}))
		grown, _, err := handler[after](c).RoundTrip(after{at, []time.Time{newYear(kathmandu)}})
		Expect(err).NotTo(HaveOccurred())
		Expect(handler[before](c).Decode(grown)).To(Equal(before{at}))
	})

	It("keeps its zone when it is all that a struct embeds", func() {
		type stamp struct{ time.Time }
		expectKept(c, boxed(stamp{newYear(berlin)}))
	})

	It("keeps its zone when other fields come and go", func() {
		e, _, err := handler[struct{ Gone, At time.Time }](c).RoundTrip(struct{ Gone, At time.Time }{newYear(kathmandu), newYear(berlin)})
		Expect(err).NotTo(HaveOccurred())
		Expect(handler[struct{ At, New time.Time }](c).Decode(e)).To(Equal(struct{ At, New time.Time }{At: newYear(berlin)}))
	})
}, Entry("under msgpack", nil), Entry("under JSON", codec.JSON()), Entry("under a user's codec", gobCodec{"gob"}))

var _ = Describe("An annex", func() {
	type sample struct {
		Times []time.Time
		List  []int `msgpack:",omitempty"`
		Loose any
	}
	v := sample{[]time.Time{newYear(berlin), newYear(berlin), newYear(time.UTC), newYear(time.FixedZone("NPT", 20700))}, []int{}, []int{1}}
	const golden = "01055aa038034345540d4575726f70652f4265726c696e5546b8c302034e50546574055b5d696e74030dc6c66303020001010102cef40044010103d7a774a2010104"
	withAnnex := func(annex []byte) values.Encoded { return values.Encoded{Payload: encode(nil, v), Annex: annex} }

	It("is the one already stored in Redis", func() {
		e, _, err := handler[sample](nil).RoundTrip(v)
		Expect(err).NotTo(HaveOccurred())
		Expect(hex.EncodeToString(e.Annex)).To(Equal(golden))
		Expect(handler[sample](nil).Decode(withAnnex(Must(hex.DecodeString(golden))))).To(Equal(v))
	})

	It("may be missing, as in the entries of earlier releases", func() {
		Expect(Must(handler[sample](nil).Decode(withAnnex(nil))).Times[0]).To(BeTemporally("==", v.Times[0]))
	})

	It("is refused when it is cut short, too long or of another version", func() {
		annex := Must(hex.DecodeString(golden))
		for _, bad := range [][]byte{annex[:len(annex)-1], append([]byte{2}, annex[1:]...), append(annex, 0)} {
			Expect(handler[sample](nil).Decode(withAnnex(bad))).Error().To(MatchError(ContainSubstring("annex is damaged")))
		}
	})

	It("is refused with another value's payload", func() {
		for _, n := range []int{3, 5} {
			e := values.Encoded{Payload: encode(nil, sample{Times: make([]time.Time, n)}), Annex: Must(hex.DecodeString(golden))}
			Expect(handler[sample](nil).Decode(e)).Error().To(MatchError(ContainSubstring("does not fit")))
		}
	})

	DescribeTable("keeps the offset where the reader's zones differ from the writer's", func(note string) {
		e, _, err := handler[time.Time](nil).RoundTrip(newYear(time.UTC).Add(-time.Hour * 13))
		Expect(err).NotTo(HaveOccurred())
		e.Annex = append([]byte("\x01\x01"+note), e.Annex[3:]...) // in place of the note for UTC
		Expect(Must(handler[time.Time](nil).Decode(e)).Format(time.RFC3339 + " MST")).To(Equal("2026-01-01T00:01:00+13:01 XST"))
	},
		Entry("another local zone", "L\x98\xdc\x05\x03XST"),
		Entry("a zone that it lacks", "Z\x98\xdc\x05\x03XST\x09Mars/Base"),
		Entry("other rules for a zone", "Z\x98\xdc\x05\x03XST\x0dEurope/Berlin"),
	)

	It("holds the offset of a local time, since the reader's local zone may be another", func() {
		e, _, err := handler[time.Time](nil).RoundTrip(newYear(time.Local))
		Expect(err).NotTo(HaveOccurred())
		Expect(string(e.Annex)).To(HavePrefix("\x01\x01L"))
	})

	It("stays small for many times in one zone", func() {
		times := make([]time.Time, 10_000)
		for i := range times {
			times[i] = newYear(berlin).Add(time.Duration(i) * time.Second)
		}
		e, _, err := handler[[]time.Time](nil).RoundTrip(times)
		Expect(err).NotTo(HaveOccurred())
		Expect(len(e.Annex)).To(BeNumerically("~", 32, 8))
	})
})
