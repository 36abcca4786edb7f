package invalidation_test

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation"
	. "github.com/tiercache/tiercache/testkit/harness"
)

// origin, action, count of texts, cache, what more there is (lag, time, checksum), texts
const (
	goldenChanged = sender + "K\x01\x06wallet\x00" + "\x03ann"
	goldenSpared  = sender + "K\x02\x06wallet\x06\xe8\x07\x2a\xff\xff\x03" + "\x03ann\x03bob"
	goldenMended  = sender + "M\x01\x00\x00" + "\x10" + "\x00\x00\x00\x00\x00\x00\x00\x07" + sender
)

var _ = Describe("An entry of the log", func() {
	seventh := invalidation.Mark{Number: 7, Token: senderID}

	DescribeTable("has the bytes that it always had", func(golden string, w invalidation.Write) {
		w.Origin = senderID
		Expect(w.Framed()).To(Equal(string([]byte{0, byte(len(golden))}) + golden))
		Expect(invalidation.Entry{Body: golden}.Write()).To(Equal(w))
		Expect(invalidation.Entry{Body: golden[:len(golden)-1]}.Write()).Error().To(HaveOccurred())
	},
		Entry("for a Delete", goldenChanged, invalidation.Write{Action: invalidation.Changed, Cache: "wallet", Texts: []string{"ann"}}),
		Entry("with a lag and a time", goldenSpared, invalidation.Write{
			Action: invalidation.Changed, Cache: "wallet", Texts: []string{"ann", "bob"}, Lag: time.Millisecond, Since: 42, Checksum: 0xffff,
		}),
		Entry("for a replay", goldenMended, invalidation.Write{Action: invalidation.Mended, Texts: []string{seventh.Text()}}),
	)

	It("is numbered by its size, in a batch that has the bytes that it always had", func() {
		long := invalidation.Write{Action: invalidation.Changed, Texts: []string{strings.Repeat("k", 200)}}
		m := invalidation.Message{Items: []string{"3", sender + request1 + "\x00\x1d" + goldenMended + request1 + long.Framed()}, Numbers: []int64{7}}
		log, batch, err := m.Batch()
		Expect(Must(log, err)).To(Equal("3"))
		Expect(batch.After).To(Equal(seventh))
		Expect(batch.Entries).To(HaveExactElements(HaveField("Mark", invalidation.Mark{Number: 8, Token: 1}), HaveField("Number", int64(12))))
		Expect(batch.Entries[0].Mends()).To(ConsistOf(seventh))
	})
})

// FuzzBatch checks that no bytes make the reading of a batch or its entries panic or grow.
func FuzzBatch(f *testing.F) {
	f.Add(sender + request1 + "\x00\x1d" + goldenMended + request1 + "\x00\x16" + goldenChanged)
	f.Fuzz(func(t *testing.T, stored string) {
		_, batch, _ := (&invalidation.Message{Items: []string{"0", stored}, Numbers: []int64{7}}).Batch()
		for _, e := range batch.Entries {
			if w, err := e.Write(); err == nil && len(w.Texts)+len(e.Mends()) > 2*len(stored) {
				t.Fatalf("%q gives %+v", stored, w)
			}
		}
	})
}
