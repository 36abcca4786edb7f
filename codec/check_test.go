package codec_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"sync"
	"time"

	"github.com/google/uuid"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tiercache/tiercache/codec"
)

type (
	Base    struct{ ID int }
	private struct{ Level int }
	tree    struct {
		Kids   []*tree
		Parent *tree `json:"-" msgpack:"-"`
	}
	roomy struct {
		Base
		private

		mu       *sync.Mutex `json:"-" msgpack:"-"`
		When     time.Time
		Maybe    *time.Time
		Never    *time.Time
		UUID     uuid.UUID
		ByUUID   map[uuid.UUID]uuid.UUID
		Addr     netip.Addr
		IP       net.IP
		Big      *big.Int
		Nick     sql.NullString
		Raw      json.RawMessage
		Tree     tree
		Empty    []int
		NoBytes  []byte
		Set      map[int]struct{}
		Anything any
	}
	hidden struct {
		Items []struct{ secret int }
	}
	stamped struct {
		time.Time

		Note string
	}
	shadowed struct {
		Base

		ID int
	}
	nested struct {
		ID int
		Base
	}
	// deadline has marshalers of its own for both codecs.
	deadline struct {
		time.Time

		AllDay bool
	}
	// halfOwn writes itself, but is read by the time in it.
	halfOwn struct {
		time.Time

		Note string
	}
	// reminder has only the marshalers of the deadline in it.
	reminder struct {
		deadline

		Note string
	}
	writeOnly struct{ N int }
	readOnly  int
)

func (writeOnly) MarshalText() ([]byte, error) { return nil, nil }
func (*readOnly) UnmarshalText([]byte) error   { return nil }

func (d deadline) MarshalJSON() ([]byte, error) { return json.Marshal([]any{d.Time, d.AllDay}) }
func (d *deadline) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[]any{&d.Time, &d.AllDay})
}
func (d deadline) MarshalBinary() ([]byte, error)     { return d.MarshalJSON() }
func (d *deadline) UnmarshalBinary(data []byte) error { return d.UnmarshalJSON(data) }

func (halfOwn) MarshalJSON() ([]byte, error)   { return nil, nil }
func (halfOwn) MarshalBinary() ([]byte, error) { return nil, nil }

func check[V any](c codec.Codec) error {
	checker, ok := c.(codec.Checker)
	Expect(ok).To(BeTrue())
	return checker.Check(reflect.TypeFor[V]())
}

func survives[V any](c codec.Codec, v V) {
	GinkgoHelper()
	Expect(check[V](c)).To(Succeed())
	Expect(roundTrip(c, v)).To(Equal(v))
}

var _ = DescribeTableSubtree("Type checks", func(c codec.Codec) {
	It("accept the types that survive", func() {
		id := uuid.UUID{1, 2}
		survives(c, roomy{
			Base: Base{1}, private: private{2}, mu: nil, Maybe: &time.Time{}, UUID: id, ByUUID: map[uuid.UUID]uuid.UUID{id: id},
			Addr: netip.MustParseAddr("192.0.2.1"), IP: net.ParseIP("192.0.2.2"), Big: big.NewInt(1 << 60),
			Nick: sql.NullString{String: "n", Valid: true}, Raw: json.RawMessage(`{}`), Tree: tree{Kids: []*tree{{}, nil}},
			Empty: []int{}, NoBytes: []byte{}, Set: map[int]struct{}{3: {}}, Anything: map[string]any{"a": "b"},
		})
	})

	It("accept a struct that embeds a time and has marshalers of its own", func() {
		survives(c, []deadline{{time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC), true}})
	})

	DescribeTable("refuse the others, naming the field and the remedy", func(check func(codec.Codec) error, pattern string) {
		Expect(check(c)).To(MatchError(MatchRegexp(pattern)))
	},
		Entry("unexported field", check[hidden], `field Items\[\].secret \(int\) is unexported.*export it.*`+c.Name()+`:"-"`),
		Entry("protobuf message", check[*durationpb.Duration], "protobuf message.*codec/proto"),
		Entry("protobuf field", check[struct {
			M map[string]*durationpb.Duration
		}], `field M\[\].*codec/proto`),
		Entry("interface with methods", check[struct{ S fmt.Stringer }], "field S .*use a concrete type"),
		Entry("func", check[struct{ F func() }], "field F .*no encoding"),
		Entry("channel", check[chan int], "chan int has no encoding"),
		Entry("complex number", check[[]complex128], "no encoding"),
		Entry("pointer to a pointer", check[**int], "use a single pointer"),
		Entry("pointer keys", check[map[*int]int], "keys that would not be found"),
		Entry("any keys", check[map[any]int], "keys that would not be found"),
		Entry("embedded marshaler", check[stamped], "field Time .*lose the other fields: give the field a name"),
		Entry("embedded unmarshaler", check[halfOwn], "field Time .*lose the other fields.*its own Marshal.* and Unmarshal"),
		Entry("marshalers embedded twice over", check[reminder], "field deadline .*lose the other fields"),
		Entry("shadowed field", check[shadowed], `uses the name "ID"`),
		Entry("embedded unexported pointer", check[struct{ *private }], "field private .*is unexported"),
		Entry("half a marshaler", check[writeOnly], "add UnmarshalText"),
		Entry("pointer marshaler in a map", check[map[string]big.Int], "keep pointers in the map"),
	)
}, Entry("of msgpack", codec.Msgpack()), Entry("of JSON", codec.JSON()))

var _ = Describe("Type checks", func() {
	It("follow what only msgpack can store", func() {
		survives(codec.Msgpack(), map[Base]int{{1}: 2})
		Expect(check[map[Base]int](codec.JSON())).To(MatchError(ContainSubstring("use strings, integers")))
		survives(codec.Msgpack(), nested{1, Base{2}})
		Expect(check[nested](codec.JSON())).To(MatchError(ContainSubstring(`uses the name "ID"`)))
	})

	It("follow what only JSON can store", func() {
		survives(codec.JSON(), struct{ *Base }{})
		Expect(check[struct{ *Base }](codec.Msgpack())).To(MatchError(ContainSubstring("noinline")))
		survives(codec.Msgpack(), struct {
			*Base `msgpack:",noinline"`
		}{})
	})

	It("refuse under msgpack a field that is hidden from JSON, until somebody decides", func() {
		type account struct {
			Password string `json:"-"`
		}
		Expect(check[[]account](codec.Msgpack())).To(MatchError(MatchRegexp(`field \[\].Password .*stored in clear`)))
		Expect(check[account](codec.JSON())).To(Succeed())
		survives(codec.MsgpackStoring("Password"), account{"sesame"})
		survives(codec.Msgpack(), struct {
			Left  string `json:"-" msgpack:"-"`
			Kept  string `json:"-" msgpack:""`
			Minus string `json:"-,"` //nolint:staticcheck // the odd tag is what is checked
		}{"", "a", "b"})
	})

	It("refuse a type that could not read what the codec writes for it", func() {
		Expect(check[readOnly](codec.Msgpack())).To(MatchError(ContainSubstring("add MarshalText")))
		Expect(check[readOnly](codec.JSON())).To(MatchError(ContainSubstring("add MarshalText")))
	})
})
