package l2

import (
	"encoding/binary"
	hexadecimal "encoding/hex"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

// Instances of different releases share these bytes. If a spec here fails, raise the format version
// and keep the old bytes: do not edit them to match.
const (
	shapeAndStamp = "0123456789abcdef 00060a24181e4000 00060a24181e402a"

	// checksum, flags, expires, loaded, stale; shape, epoch, counter; tags; payload
	goldenValue    = "475850d2 00 0699e991a800 018bcfe56be8 018bcfe57f70" + shapeAndStamp + "676f6c64"
	goldenForever  = "f9d4949b 00 000000000000 018bcfe56be8 000000000000" + shapeAndStamp + "676f6c64"
	goldenNotFound = "aee48e0f 01 0699e991a800 018bcfe56be8 0699e991a800" + shapeAndStamp
	goldenTagged   = "27ed730c 06 0699e991a800 018bcfe56be8 018bcfe57f70" + shapeAndStamp + "02 07 6775696c643a37 02 6575 676f6c64"

	goldenGuard = "00000000000000a1" + // token
		"1700000002000000" + "1700000004000000" + "1700000009000000" + // since, deadline, marker
		"0000000000000000" + "0000000000000000" + "0000000000000001" + // turn, waiting, watched
		"1700000000000000" + "1700000000000042" // epoch, counter
)

const (
	loaded   Time = 1_700_000_001_000_000
	year2200 Time = 7_258_118_400_000_000
)

var stamp = Stamp{Epoch: 1_700_000_000_000_000, Counter: 1_700_000_000_000_042}

var goldenRecords = func() map[string]Record {
	const shape, stale = 0x0123456789abcdef, loaded + 5_000_000
	gold := []byte("gold")
	return map[string]Record{
		goldenValue:    {ExpiresAt: year2200, LoadedAt: loaded, StaleAt: stale, Shape: shape, Stamp: stamp, Payload: gold},
		goldenForever:  {LoadedAt: loaded, Shape: shape, Stamp: stamp, Payload: gold},
		goldenNotFound: {NotFound: true, ExpiresAt: year2200, LoadedAt: loaded, StaleAt: year2200, Shape: shape, Stamp: stamp, Payload: []byte{}},
		goldenTagged: {
			HardEnd: true, ExpiresAt: year2200, LoadedAt: loaded, StaleAt: stale, Shape: shape, Stamp: stamp,
			Tags: []string{"guild:7", "eu"}, Payload: gold,
		},
	}
}()

var goldenNames = map[string]string{
	"a value": goldenValue, "a value that never ends": goldenForever, "a not-found": goldenNotFound, "tags and a hard end": goldenTagged,
}

func unhex(text string) string {
	b, err := hexadecimal.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return string(b)
}

func recordIn(e Entry) Record {
	ginkgo.GinkgoHelper()
	record, ok := e.Record()
	Expect(ok).To(BeTrue(), "the entry has no sound record")
	return record
}

// sealed gives a record's body its checksum.
func sealed(body string) string {
	return string(binary.BigEndian.AppendUint32(nil, crc32.Checksum([]byte(body), castagnoli))) + body
}

var _ = ginkgo.Describe("An entry's bytes", func() {
	for name, golden := range goldenNames {
		ginkgo.Context("for "+name, func() {
			want := goldenRecords[golden]

			ginkgo.It("are written as they always were", func() {
				Expect(string(want.encode())).To(Equal(unhex(golden)))
			})

			ginkgo.It("are read with a guard and without", func() {
				Expect(recordIn(parseEntry("\xf1=" + unhex(golden)))).To(Equal(want))
				Expect(recordIn(parseEntry("\xf1L" + goldenGuard + unhex(golden)))).To(Equal(want))
			})

			ginkgo.It("hold no record once a bit has changed, or the end is missing", func() {
				entry := "\xf1=" + unhex(golden)
				for bit := range 8 * len(entry) {
					changed := []byte(entry)
					changed[bit/8] ^= 1 << (bit % 8)
					_, flipped := parseEntry(string(changed)).Record()
					_, cut := parseEntry(entry[:bit/8]).Record()
					Expect(flipped || cut).To(BeFalse(), "at bit %d", bit)
				}
			})
		})
	}

	const deadline, marker = 1_700_000_004_000_000, 1_700_000_009_000_000
	for kind, want := range map[string]Guard{
		"L": {Lease: deadline, Marker: marker}, "T": {Lease: deadline, Marker: marker},
		"W": {Lock: deadline, Marker: marker}, "R": {Rest: deadline, Marker: marker}, "-": {Marker: marker},
	} {
		ginkgo.It("tell who is at work under a guard of kind "+kind, func() {
			e := parseEntry("\xf1" + kind + goldenGuard)
			Expect(e.Guard()).To(Equal(want))
			Expect(e.Empty()).To(BeFalse())
		})
	}

	ginkgo.It("hold as many and as long tags as the limits allow", func() {
		record := goldenRecords[goldenValue]
		for range MaxTags {
			record.Tags = append(record.Tags, strings.Repeat("t", MaxTagLen))
		}
		Expect(recordIn(parseEntry("\xf1=" + string(record.encode())))).To(Equal(record))
	})

	ginkgo.It("hold no record with a flag from a later release, whatever the checksum", func() {
		_, ok := parseEntry("\xf1=" + sealed("\x08"+unhex(goldenValue)[5:])).Record()
		Expect(ok).To(BeFalse())
	})
})

// FuzzEntry reads any bytes as an entry, and as a record whose checksum is right. What is accepted must
// be exactly what encode would write.
func FuzzEntry(f *testing.F) {
	for golden := range goldenRecords {
		f.Add("\xf1=" + unhex(golden))
		f.Add("\xf1L" + goldenGuard + unhex(golden))
		f.Add(unhex(golden)[4:])
	}
	f.Add("\xf1W" + goldenGuard)
	f.Add(unhex(goldenTagged)[4 : headSize+5])
	f.Add("\xdd\x7f\xff\xff\xff")
	f.Fuzz(func(t *testing.T, data string) {
		for _, raw := range []string{data, "\xf1=" + sealed(data)} {
			e := parseEntry(raw)
			if e.Guard() != (Guard{}) && e.Empty() {
				t.Fatalf("%q is guarded, yet empty", raw)
			}
			if record, ok := e.Record(); ok && string(record.encode()) != e.record {
				t.Fatalf("%q reads as %+v, which is written otherwise", raw, record)
			}
		}
	})
}
