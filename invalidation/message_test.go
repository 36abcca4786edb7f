package invalidation_test

import (
	"reflect"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation"
)

// Instances of different releases exchange these bytes. If a spec here fails, raise the version: do
// not edit them to match.
const (
	sender    = "\x01\x23\x45\x67\x89\xab\xcd\xef"
	senderID  = 0x0123456789abcdef
	noRequest = "\x00\x00\x00\x00\x00\x00\x00\x00"
	request1  = "\x00\x00\x00\x00\x00\x00\x00\x01"

	// version, kind, origin, request, cache, count of items, items, numbers
	goldenKeys     = "\x01K" + sender + noRequest + "\x06wallet" + "\x01" + "\x03ann" + "0000000000000001"
	goldenAsking   = "\x01K" + sender + request1 + "\x06wallet" + "\x02" + "\x03ann\x03bob"
	goldenClear    = "\x01V" + sender + noRequest + "\x00" + "\x01" + "\x08c:wallet" + voidNumbers + "8000000000000010"
	goldenTags     = "\x01V" + sender + noRequest + "\x00" + "\x02" + "\x09t:guild:7\x04t:eu" + voidNumbers + "8000000000000011"
	goldenNewEpoch = "\x01N" + sender + noRequest + "\x00" + "\x00"
	goldenWake     = "\x01W" + sender + noRequest + "\x06wallet" + "\x01" + "\x03ann"
	goldenEcho     = "\x01E" + sender + request1 + "\x00" + "\x00" + "0000000000500000"
	goldenAck      = "\x01A" + sender + request1 + "\x00" + "\x00"

	voidNumbers = "0000000000000001" + "8000000000000000" + "8000000000000009"
	epoch       = 8_000_000_000_000_000
)

var goldenMessages = []struct {
	name, bytes string
	message     invalidation.Message
}{
	{"a write", goldenKeys, invalidation.Message{Kind: invalidation.Keys, Cache: "wallet", Items: []string{"ann"}, Numbers: []int64{1}}},
	{"a request to acknowledge", goldenAsking, invalidation.Message{Kind: invalidation.Keys, Request: 1, Cache: "wallet", Items: []string{"ann", "bob"}}},
	{"a Clear", goldenClear, invalidation.Message{Kind: invalidation.Void, Items: []string{"c:wallet"}, Numbers: []int64{1, epoch, epoch + 9, epoch + 10}}},
	{"deleted tags", goldenTags, invalidation.Message{
		Kind: invalidation.Void, Items: []string{"t:guild:7", "t:eu"}, Numbers: []int64{1, epoch, epoch + 9, epoch + 11},
	}},
	{"a new epoch", goldenNewEpoch, invalidation.Message{Kind: invalidation.NewEpoch}},
	{"a wake-up", goldenWake, invalidation.Message{Kind: invalidation.Wake, Cache: "wallet", Items: []string{"ann"}}},
	{"an echo", goldenEcho, invalidation.Message{Kind: invalidation.Echo, Request: 1, Numbers: []int64{500_000}}},
	{"an acknowledgement", goldenAck, invalidation.Message{Kind: invalidation.Ack, Request: 1}},
	{"a long key", "\x01K" + sender + noRequest + "\x00\x01\xac\x02" + strings.Repeat("k", 300),
		invalidation.Message{Kind: invalidation.Keys, Items: []string{strings.Repeat("k", 300)}}},
}

var malformed = map[string]string{
	"nothing":                   "",
	"text":                      "please flush the wallet of ann",
	"a later version":           "\x02" + goldenKeys[1:],
	"a header alone":            goldenKeys[:18],
	"half an item":              goldenWake[:len(goldenWake)-1],
	"half a number":             goldenKeys[:len(goldenKeys)-1],
	"a signed number":           goldenWake + "-000000000000001",
	"a huge count of items":     goldenKeys[:18] + "\x00\xff\xff\xff\xff\xff\xff\xff\xff\x7f",
	"a length of over 64 bits":  goldenKeys[:18] + strings.Repeat("\xff", 11),
	"more items than it counts": goldenWake + "\x03bob",
}

var _ = Describe("A message", func() {
	for _, golden := range goldenMessages {
		It("for "+golden.name+" has the bytes that it always had", func() {
			want := golden.message
			want.Origin = senderID
			Expect(string(want.Encode())).To(Equal(golden.bytes))
			Expect(invalidation.Decode(golden.bytes)).To(Equal(want))
		})
	}

	for name, payload := range malformed {
		It("is refused whole if it is "+name, func() {
			Expect(invalidation.Decode(payload)).Error().To(MatchError(ContainSubstring("malformed")))
		})
	}
})

// FuzzDecode checks that any payload is refused whole, or gives a message that is no larger and
// survives a round trip.
func FuzzDecode(f *testing.F) {
	for _, golden := range goldenMessages {
		f.Add(golden.bytes)
	}
	for _, payload := range malformed {
		f.Add(payload)
	}
	f.Fuzz(func(t *testing.T, payload string) {
		m, err := invalidation.Decode(payload)
		if err != nil {
			if !reflect.ValueOf(m).IsZero() {
				t.Fatalf("%q is refused, yet gives %+v", payload, m)
			}
			return
		}
		encoded := string(m.Encode())
		if again, err := invalidation.Decode(encoded); err != nil || !reflect.DeepEqual(again, m) || len(encoded) > len(payload) {
			t.Fatalf("%q gives %+v, then %q, then %+v, %v", payload, m, encoded, again, err)
		}
	})
}
