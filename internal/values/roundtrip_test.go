package values_test

import (
	"database/sql"
	"encoding/json"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/shopspring/decimal"
	"github.com/vmihailenco/msgpack/v5"
	"golang.org/x/text/language"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/values"
	. "github.com/tiercache/tiercache/testkit/harness"
)

type (
	level int
	// nullable has a text form that cannot tell NULL from "".
	nullable struct {
		Text  string
		Valid bool
	}
	// cents rounds.
	cents float64
	// wrapped has marshalers that lose only what an annex keeps.
	wrapped struct {
		At   time.Time
		List []int `json:",omitempty"`
	}
	// counter keeps a part of its state to itself.
	counter struct {
		mu    sync.Mutex
		Name  string
		cache int
	}
	// memo is a counter that says what matters.
	memo struct{ counter }
	// clamped changes what it reads.
	clamped struct{ N int }
)

func (n nullable) MarshalText() ([]byte, error) { return []byte(n.Text), nil }

func (n *nullable) UnmarshalText(text []byte) error {
	*n = nullable{string(text), len(text) > 0}
	return nil
}

func (c cents) MarshalText() ([]byte, error)     { return json.Marshal(math.Round(float64(c)*100) / 100) }
func (c *cents) UnmarshalText(text []byte) error { return json.Unmarshal(text, (*float64)(c)) }

func (w wrapped) MarshalText() ([]byte, error) {
	type fields wrapped
	w.At = w.At.UTC()
	return json.Marshal(fields(w))
}

func (w *wrapped) UnmarshalText(text []byte) error {
	type fields wrapped
	return json.Unmarshal(text, (*fields)(w))
}

func (c *counter) MarshalText() ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return []byte(c.Name), nil
}

func (c *counter) UnmarshalText(text []byte) error {
	c.Name = string(text)
	return nil
}

func (m *memo) Equal(other *memo) bool { return m.Name == other.Name }

func (c *clamped) UnmarshalJSON(data []byte) error {
	type fields clamped
	err := json.Unmarshal(data, (*fields)(c))
	c.N = min(c.N, 10)
	return err
}

// stored returns what a later reader gets, having checked that the writer got the same.
func stored[V any](c codec.Codec, v V) V {
	GinkgoHelper()
	e, first, err := handler[V](c).RoundTrip(v)
	Expect(err).NotTo(HaveOccurred())
	later, err := handler[V](c).Decode(e)
	Expect(err).NotTo(HaveOccurred())
	Expect(later).To(Equal(first))
	return later
}

func expectKept[V any](c codec.Codec, v V) {
	GinkgoHelper()
	Expect(stored(c, v)).To(Equal(v))
}

func lossOf[V any](c codec.Codec, v V) error {
	GinkgoHelper()
	e, got, err := handler[V](c).RoundTrip(v)
	Expect(e).To(BeZero())
	Expect(got).To(BeZero())
	return err
}

func naming(field string) OmegaMatcher { return MatchError(ContainSubstring("field " + field)) }

type box[T any] struct{ Part T }

func boxed[T any](part T) box[T] { return box[T]{part} }

var _ = DescribeTableSubtree("A round trip", func(c codec.Codec) {
	It("refuses what a marshaler would lose, naming the field and the remedy but not the value", func() {
		lost := nullable{"", true}
		Expect(lossOf(c, boxed(lost))).To(And(naming("Part.Valid (bool)"), MatchError(MatchRegexp("marshalers of values_test.nullable.*Equal method"))))
		Expect(lossOf(c, boxed([]*nullable{nil, &lost}))).To(naming("Part[].Valid"))
		Expect(lossOf(c, boxed(map[string]nullable{"secret": lost}))).To(And(naming("Part[].Valid"), Not(MatchError(ContainSubstring("secret")))))
		Expect(lossOf(c, boxed(map[nullable]int{lost: 1}))).To(naming("Part[key].Valid"))
		Expect(lossOf(c, boxed(map[nullable]int{lost: 1, {}: 2}))).To(naming("Part"))
		Expect(lossOf(c, boxed(cents(0.125)))).To(naming("Part (values_test.cents)"))
		Expect(lossOf(c, lost)).To(naming("Valid"))
	})

	It("keeps the values that the same marshalers do not damage", func() {
		expectKept(c, boxed([]nullable{{}, {"motto", true}}))
		expectKept(c, boxed(cents(0.25)))
	})

	It("counts an unexported field as data, unless an Equal method says otherwise", func() {
		Expect(lossOf(c, &counter{Name: "a", cache: 1})).To(naming("cache"))
		Expect(stored(c, &memo{counter{Name: "a", cache: 1}}).Name).To(Equal("a"))
	})

	It("keeps nil apart from empty", func() {
		type sparse struct {
			List    []int          `json:",omitempty" msgpack:",omitempty"`
			Map     map[string]int `json:",omitempty" msgpack:",omitempty"`
			Pointer *[]int
			Null    *nullable
			Inside  wrapped
		}
		expectKept(c, []sparse{{}, {[]int{}, map[string]int{}, new([]int), &nullable{}, wrapped{List: []int{}}}, {}})
	})

	It("raises no false alarm on common types", func() {
		noon := time.Date(2026, 3, 1, 12, 0, 0, 0, berlin)
		type common struct {
			Strings  []sql.NullString
			Null     sql.Null[int64]
			Seen     sql.NullTime
			ID       uuid.UUID
			MaybeID  uuid.NullUUID
			Addr     netip.Addr
			Prefix   netip.Prefix
			AddrPort netip.AddrPort
			IP       net.IP
			Raw      json.RawMessage
			Number   json.Number
			Pattern  *regexp.Regexp
			Language language.Tag
			Text     pgtype.Text
			Int      pgtype.Int8
			UUID     pgtype.UUID
			Date     pgtype.Date
			Stamp    pgtype.Timestamp
			Stamptz  pgtype.Timestamptz
			Interval pgtype.Interval
			Array    pgtype.Array[int32]
		}
		expectKept(c, common{})
		expectKept(c, common{
			Strings: []sql.NullString{{}, {Valid: true}}, Null: sql.Null[int64]{Valid: true}, Seen: sql.NullTime{Time: noon, Valid: true},
			ID: uuid.UUID{1}, MaybeID: uuid.NullUUID{UUID: uuid.UUID{2}, Valid: true},
			Addr: netip.MustParseAddr("fe80::1%eth0"), Prefix: netip.MustParsePrefix("192.0.2.0/24"), AddrPort: netip.MustParseAddrPort("192.0.2.1:80"),
			IP: net.ParseIP("192.0.2.1"), Raw: json.RawMessage(`{"a":1}`), Number: "1.50", Pattern: regexp.MustCompile("^a+"), Language: language.MustParse("de-CH-1996"),
			Text: pgtype.Text{Valid: true}, Int: pgtype.Int8{Int64: 1 << 60, Valid: true}, UUID: pgtype.UUID{Bytes: [16]byte{3}, Valid: true},
			Date: pgtype.Date{Time: time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC), Valid: true}, Stamp: pgtype.Timestamp{Time: noon.UTC(), Valid: true},
			Stamptz: pgtype.Timestamptz{Time: noon, Valid: true}, Interval: pgtype.Interval{Days: 1, Valid: true}, Array: pgtype.Array[int32]{Elements: []int32{1}, Valid: true},
		})
	})

	It("accepts another representation of the same value", func() {
		for _, d := range []decimal.Decimal{{}, decimal.RequireFromString("1.500"), decimal.New(1, 3)} {
			Expect(stored(c, boxed(d)).Part.String()).To(Equal(d.String()))
			Expect(stored(c, boxed(decimal.NewNullDecimal(d))).Part.Valid).To(BeTrue())
		}
		Expect(stored(c, boxed(decimal.NullDecimal{})).Part.Valid).To(BeFalse())
		Expect(stored(c, boxed(new(big.Int).Sub(big.NewInt(7), big.NewInt(7)))).Part.String()).To(Equal("0"))
		Expect(stored(c, boxed(big.NewRat(2, 6))).Part.String()).To(Equal("1/3"))
		Expect(stored(c, boxed(big.NewFloat(0.1))).Part.String()).To(Equal("0.1"))
		Expect(stored(c, boxed(net.IP{192, 0, 2, 1})).Part.String()).To(Equal("192.0.2.1"))
		Expect(stored(c, boxed(json.RawMessage(`{ "a": "<b>" }`))).Part).To(MatchJSON(`{"a":"<b>"}`))
		Expect(stored(c, boxed(pgtype.Numeric{Int: big.NewInt(100), Valid: true})).Part.Value()).To(Equal("100"))
		Expect(stored(c, boxed(time.Now())).Part).To(BeTemporally("~", time.Now(), time.Minute))
	})
},
	Entry("under msgpack", nil),
	Entry("under JSON", codec.JSON()),
	Entry("under compressed JSON", codec.Compress(codec.JSON())),
)

var _ = Describe("A round trip", func() {
	It("keeps a URL, a NaN and bytes that are not UTF-8 under msgpack", func() {
		expectKept(nil, boxed(Must(url.Parse("https://ann:pw@example.com/a%2Fb?q=1#top"))))
		Expect(stored(nil, boxed(url.URL{Scheme: "https", Host: "example.com", Path: "a b"})).Part.Path).To(Equal("/a b"))
		_, got, err := handler[any](nil).RoundTrip(math.NaN())
		Expect(err).NotTo(HaveOccurred())
		Expect(got).To(Satisfy(math.IsNaN))
		expectKept(nil, boxed("caf\xe9"))
	})

	It("refuses a struct that msgpack's omitempty takes for empty because its fields are unexported", func() {
		Expect(lossOf(nil, struct {
			Addr netip.Addr `msgpack:",omitempty"`
		}{netip.IPv6Loopback()})).To(And(naming("Addr"), MatchError(ContainSubstring("take omitempty"))))
	})

	DescribeTable("names the field that JSON cannot hold", func(c codec.Codec) {
		padding := strings.Repeat("x", 4096)
		Expect(lossOf(c, boxed([]string{padding, "caf\xe9"}))).To(naming("Part[] (string) is not valid UTF-8"))
		Expect(lossOf(c, boxed([]float64{1, math.NaN()}))).To(naming("Part[]"))
		Expect(lossOf(c, boxed(clamped{11}))).To(naming("Part.N"))
		expectKept(c, boxed([]string{padding, "\ufffd", `\ufffd`}))
	}, Entry("alone", codec.JSON()), Entry("compressed", codec.Compress(codec.JSON())), Entry("under a user's layer", reversing{codec.JSON()}))

	It("writes the codec's own bytes as the payload, which is all that earlier releases read", func() {
		v := boxed(time.Date(2026, 1, 1, 0, 0, 0, 0, berlin))
		e, _, err := handler[box[time.Time]](nil).RoundTrip(v)
		Expect(err).NotTo(HaveOccurred())
		Expect(e.Payload).To(Equal(Must(msgpack.Marshal(v))))
	})

	It("makes no pass over a type that has no marshalers, and no annex", func() {
		h, v := handler[[]item](nil), newPlayer(20).Items
		e, _, err := h.RoundTrip(v)
		Expect(err).NotTo(HaveOccurred())
		Expect(e.Annex).To(BeNil())
		Expect(h.Inspects()).To(BeFalse())
		Expect(handler[player](nil).Inspects()).To(BeTrue())
	})

	It("counts the annex against the size limit", func() {
		type full struct {
			At   time.Time
			Blob []byte
		}
		v := full{time.Unix(0, 0).In(berlin), make([]byte, values.MaxSize-25)}
		Expect(encode(nil, v)).NotTo(BeEmpty())
		Expect(lossOf(nil, v)).To(MatchError(codec.ErrTooLarge))
	})
})
