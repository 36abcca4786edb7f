package copies_test

import (
	"reflect"
	"runtime"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/clock"
	. "github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/fleet/roster"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/testkit/harness"
)

func storeOf[K comparable, V any]() *TypedStore[K] {
	return NewStore[K, V](harness.Must(l1.New[K, Item](l1.Limits{Entries: 100}, clock.NewCoarse())), harness.Must(keys.For[K]()))
}

func keepsBeside[K comparable, V any](key K, value V) {
	GinkgoHelper()
	store := storeOf[K, V]()
	it := store.NewItem(harness.Must(store.Own(key)))
	Expect(ValueOf[K, V](it)).To(HaveValue(BeZero()))
	*ValueOf[K, V](it), it.Size = value, 7
	runtime.GC()
	Expect(store.Value(it)).To(HaveValue(Equal(value)))
	Expect(store.Typed(store.KeyOf(it))).To(Equal(key))
	Expect(it.Size).To(BeEquivalentTo(7))
}

var _ = It("A Store keeps a key and a value of any size beside an item", func() {
	keepsBeside(int8(1), [3]byte{1, 2, 3})
	keepsBeside(int64(1), struct{}{})
	keepsBeside("short", []string{"sword"})
	keepsBeside("a key that does not fit in its entry", [100]int64{99: 1})
	keepsBeside(struct{ Realm, Name string }{"eu", "ann"}, map[string]int{"gold": 1})
})

var _ = Describe("A Table", func() {
	var (
		table *Table
		ann   Key
	)
	BeforeEach(func() {
		store, ledger := storeOf[string, int](), validity.New(func() {})
		ledger.SetMode(health.Healthy)
		table = &Table{
			Lifetimes: Lifetimes{L1TTL: time.Hour, RecheckAfter: time.Hour, RefreshAfter: time.Hour, L2TTL: time.Hour},
			Store:     store, Equal: reflect.DeepEqual, Membership: new(atomic.Pointer[roster.Membership]),
			Judge: &validity.Judge{Ledger: ledger, Cache: "wallet", Tagged: true},
		}
		table.Open()
		DeferCleanup(table.Close)
		ann = harness.Must(store.Own("ann"))
	})
	begin := func(kind Kind) *Flight { return table.Join(&Flight{Key: ann, Kind: kind}) }
	holding := func(gold int, tags ...string) *Item {
		it := table.NewItem(ann)
		*ValueOf[string, int](it), it.Extra = gold, &Extra{Tags: tags}
		table.Begin(it)
		table.Keep(it, clock.Now())
		return it
	}

	It("shares a flight among its own kind, and a private one with nobody", func() {
		read := begin(Read)
		Expect(begin(Read)).To(BeIdenticalTo(read))
		Expect(begin(Refresh)).NotTo(BeIdenticalTo(read))
		Expect(begin(Private)).NotTo(BeIdenticalTo(begin(Private)))
	})

	It("installs what a flight has found", func() {
		it := holding(100)
		table.Install(begin(Read), it)
		Expect(table.Copy(ann)).To(BeIdenticalTo(it))
		Expect(table.Servable(it, clock.Now())).To(BeTrue())
	})

	DescribeTable("neither shares nor installs a flight from before", func(invalidate func()) {
		flight := begin(Read)
		invalidate()
		Expect(begin(Read)).NotTo(BeIdenticalTo(flight))
		table.Install(flight, holding(100))
		Expect(table.Copy(ann)).To(BeNil())
	},
		Entry("a write of its key", func() { table.KeyChanged("ann") }),
		Entry("a Clear", func() { table.Judge.VoidHere([]l2.Target{l2.CacheTarget("wallet")}) }),
	)

	It("tells a caller who joined after a tag's deletion that the answer will not do", func() {
		flight := begin(Read)
		table.Judge.VoidHere([]l2.Target{l2.TagTarget("red")})
		since := table.Judge.Seq()
		Expect(table.Outdated(flight, Answer{Item: holding(100, "red")}, since, true)).To(BeTrue())
		Expect(table.Outdated(flight, Answer{Item: holding(100, "blue")}, since, true)).To(BeFalse())
	})

	It("keeps nothing of a Set that raced with another write", func() {
		first, second := begin(Private), begin(Private)
		table.InstallSet(second, holding(50))
		table.InstallSet(first, holding(100))
		Expect(table.Copy(ann)).To(BeNil())
	})

	It("keeps a doubted copy for an outage, but does not serve it", func() {
		table.Install(begin(Read), holding(100))
		table.KeyDoubted("ann")
		Expect(table.Same(table.Copy(ann), holding(100))).To(BeTrue())
		Expect(table.Servable(table.Copy(ann), clock.Now())).To(BeFalse())
	})
})
