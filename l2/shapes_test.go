package l2

import (
	"github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

// Instances of different releases share these bytes too: do not edit them to match.
const (
	pairAndStamp = "7061697270616972 00060a24181e4000 00060a24181e402a"

	// A pair's head; the length of its first part; that record; "annex" and the annex, or another record.
	goldenAnnexed = "93884f0b 00 0699e991a800 018bcfe56be8 018bcfe57f70" + pairAndStamp + "00000033" + goldenValue + "616e6e6578 7a6f6e65"
	goldenOther   = "ef3504bc 00 000000000000 018bcfe56be8 000000000000 fedcba9876543210 00060a24181e4000 00060a24181e402a 6f6c64"
	goldenBoth    = "a524807c 00 000000000000 018bcfe56be8 018bcfe57f70" + pairAndStamp + "0000006f" + goldenAnnexed + goldenOther
)

var _ = ginkgo.Describe("A record with an annex", func() {
	annexed := goldenRecords[goldenValue]
	annexed.Annex = []byte("zone")
	other := Record{LoadedAt: loaded, Shape: 0xfedcba9876543210, Stamp: stamp, Payload: []byte("old")}
	read := func(record string) []Record { return parseEntry("\xf1=" + record).Records() }

	ginkgo.It("has lasting bytes", func() {
		Expect(string(annexed.encode())).To(Equal(unhex(goldenAnnexed)))
		Expect(read(unhex(goldenAnnexed))).To(Equal([]Record{annexed}))
	})

	ginkgo.It("has lasting bytes beside another shape", func() {
		Expect(string(new(annexed.beside(&other)).encode())).To(Equal(unhex(goldenBoth)))
		Expect(read(unhex(goldenBoth))).To(Equal([]Record{annexed, other}))
	})

	ginkgo.It("keeps its annex to itself as the second of two shapes", func() {
		Expect(read(string(new(other.beside(&annexed)).encode()))).To(Equal([]Record{other, annexed}))
	})

	ginkgo.It("gives a release that knows no annexes nothing to take for a second record, whatever the checksum", func() {
		const flags = 4
		_, ok := Entry{record: sealed(annexMark[flags:] + unhex(goldenValue)[flags+1:])}.Record()
		Expect(ok).To(BeFalse())
	})
})
