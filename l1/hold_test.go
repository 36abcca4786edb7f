package l1_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/l1"
)

var _ = Describe("A store that holds the only copies", func() {
	const limit = 100
	hold := func(s *store, key, item int, size int64) bool {
		return s.Hold((&entry{Item: item}).Under(key), size, false)
	}
	holdTransient := func(s *store, key int) bool { return s.Hold((&entry{}).Under(key), 0, true) }
	holdRange := func(s *store, from, to int) {
		GinkgoHelper()
		for key := from; key < to; key++ {
			Expect(hold(s, key, key, 0)).To(BeTrue())
		}
	}

	It("refuses a new key when it is full, however its entries are read, until one is deleted", func() {
		s := openChecked(l1.Limits{Entries: limit})
		holdRange(s, 0, limit)
		for key := range 100 * limit {
			s.Hit(s.Find(key % 10))
			Expect(hold(s, limit+key, 0, 0)).To(BeFalse())
		}
		Expect(holdTransient(s, limit)).To(BeFalse())
		Expect(resident(s, 0, limit)).To(Equal(limit))

		s.Delete(0)
		Expect(hold(s, limit, 0, 0)).To(BeTrue())
	})

	It("replaces an entry when it is full, and keeps the old one if the new is too large", func() {
		s := openChecked(l1.Limits{Bytes: 10_000})
		Expect(hold(s, 1, 1, 4000)).To(BeTrue())
		Expect(hold(s, 2, 2, 4000)).To(BeTrue())
		Expect(hold(s, 1, 10, 5000)).To(BeTrue())
		Expect(hold(s, 1, 100, 6000)).To(BeFalse())
		Expect(s.Find(1).Item).To(Equal(10))
		Expect(s.Find(2).Item).To(Equal(2))
	})

	It("makes room by evicting transient entries, the oldest first", func() {
		s := openChecked(l1.Limits{Entries: limit})
		for key := range 3 {
			Expect(holdTransient(s, key)).To(BeTrue())
		}
		holdRange(s, 3, limit+1)
		Expect(s.Find(0)).To(BeNil())
		Expect(resident(s, 1, limit+1)).To(Equal(limit))
	})

	It("never evicts a value that has taken a transient entry's place", func() {
		s := openChecked(l1.Limits{Entries: limit})
		Expect(holdTransient(s, 0)).To(BeTrue())
		Expect(holdTransient(s, 1)).To(BeTrue())
		Expect(hold(s, 0, 7, 0)).To(BeTrue())
		holdRange(s, 2, limit+1)
		Expect(s.Find(0).Item).To(Equal(7))
		Expect(s.Find(1)).To(BeNil())
	})

	It("takes nothing once it is closed", func() {
		s := openChecked(l1.Limits{Entries: limit})
		s.Close()
		Expect(hold(s, 1, 1, 0)).To(BeFalse())
	})
})
