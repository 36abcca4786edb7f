package plan_test

import (
	"container/list"
	"fmt"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/values/plan"
)

// addresses adds that of each part of v that could be changed through a copy that shared it.
func addresses(v reflect.Value, found map[uintptr]bool) map[uintptr]bool {
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[time.Time](), v.Type() == reflect.TypeFor[netip.Addr]():
	case kind == reflect.Struct:
		for i := range v.NumField() {
			addresses(v.Field(i), found)
		}
	case kind == reflect.Pointer && !v.IsNil():
		found[v.Pointer()] = v.Type().Elem().Size() > 0
		addresses(v.Elem(), found)
	case kind == reflect.Interface && !v.IsNil():
		addresses(v.Elem(), found)
	case kind == reflect.Slice || kind == reflect.Map || kind == reflect.Array:
		if kind != reflect.Array && !v.IsNil() {
			found[v.Pointer()] = kind == reflect.Map || v.Cap() > 0 && v.Type().Elem().Size() > 0
		}
		for _, elem := range v.Seq2() {
			addresses(elem, found)
		}
	}
	return found
}

var _ = DescribeTableSubtree("A copy", func(cyclic bool) {
	It("of a generated value is equal, and shares nothing", func() {
		eachType(80, func(g *generator, t reflect.Type) {
			g.maxEntries = 3
			v := g.value(t)
			want, copied := dump(v), plan.Copy(v, cyclic)
			Expect(dump(copied)).To(Equal(want))
			Expect(dump(v)).To(Equal(want), "the original was changed")
			original := addresses(v, map[uintptr]bool{})
			for address, mutable := range addresses(copied, map[uintptr]bool{}) {
				Expect(mutable && original[address]).To(BeFalse(), "%s", t)
			}
		})
	})

	It("reaches into an interface with methods", func() {
		original := []fmt.Stringer{big.NewInt(5), nil, time.Second}
		copied := plan.Copier[[]fmt.Stringer](cyclic)(original)
		Expect(copied).To(Equal(original))
		copied[0].(*big.Int).SetInt64(9)
		Expect(original[0].String()).To(Equal("5"))
	})

	It("keeps what is known by its address", func() {
		copied := plan.Copier[[]any](cyclic)([]any{time.Local, reflect.TypeFor[int]()})
		Expect(copied).To(HaveExactElements(BeIdenticalTo(time.Local), BeIdenticalTo(reflect.TypeFor[int]())))
	})

	It("starts with its locks open, and with a sync.Map of its own", func() {
		type guarded struct {
			mu      sync.Mutex
			entries sync.Map
		}
		original := &guarded{}
		original.mu.Lock()
		original.entries.Store("list", []int{1})
		copied := plan.Copier[*guarded](cyclic)(original)
		Expect(copied.mu.TryLock()).To(BeTrue())
		taken, _ := copied.entries.LoadAndDelete("list")
		Expect(taken).To(Equal([]int{1}))
		taken.([]int)[0] = 2
		kept, _ := original.entries.Load("list")
		Expect(kept).To(Equal([]int{1}))
	})
}, Entry("as a tree", false), Entry("as a graph", true))

var _ = Describe("A copy as a graph", func() {
	It("keeps cycles through maps, slices and interfaces", func() {
		original := map[string]any{"list": []any{nil}}
		original["self"], original["list"].([]any)[0] = original, original["list"]
		copied := plan.Copier[map[string]any](true)(original)
		copied["new"] = 1
		Expect(copied["self"].(map[string]any)["new"]).To(Equal(1))
		outer := copied["list"].([]any)
		Expect(reflect.ValueOf(outer[0]).Pointer()).To(Equal(reflect.ValueOf(outer).Pointer())) // a cycle cannot be printed
		Expect(len(original) == 2 && &original["list"].([]any)[0] != &outer[0]).To(BeTrue())
	})

	It("keeps pointers into the middle of other parts", func() {
		type ordered struct {
			byName map[string]*list.Element // found before the list that it leads into
			text   strings.Builder
			order  list.List
		}
		original := &ordered{byName: map[string]*list.Element{}}
		original.text.WriteString("a")
		for _, name := range []string{"x", "y", "z"} {
			original.byName[name] = original.order.PushBack(name)
		}
		copied := plan.Copier[*ordered](true)(original)
		copied.text.WriteString("b") // panics unless it points to itself
		copied.order.Remove(copied.byName["y"])
		var names []any
		for e := copied.order.Front(); e != nil && len(names) < 5; e = e.Next() {
			names = append(names, e.Value)
		}
		Expect(names).To(HaveExactElements("x", "z"))
		Expect([]any{original.order.Len(), original.text.String(), copied.text.String()}).To(HaveExactElements(3, "a", "ab"))
	})
})

var _ = Describe("A copy as a tree", func() {
	It("allocates only what it returns", func() {
		type flat struct {
			IDs   []int64
			Names []string
			Next  *Base
		}
		copyOf, v := plan.Copier[flat](false), flat{[]int64{1, 2}, []string{"a", "b"}, &Base{}}
		Expect(testing.AllocsPerRun(100, func() { v = copyOf(v) })).To(BeNumerically("==", 3))
	})
})
