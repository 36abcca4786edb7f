package l1_test

import (
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l1"
	. "github.com/tiercache/tiercache/testkit/harness"
)

var suite *testing.T

func TestL1(t *testing.T) {
	suite = t
	RunSuite(t, "l1")
}

type (
	store = l1.Store[int, int]
	entry = l1.Entry[int, int]
)

func open[K comparable, T any](limits l1.Limits) *l1.Store[K, T] {
	GinkgoHelper()
	s, err := l1.New[K, T](limits, clock.NewCoarse())
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(s.Close)
	return s
}

// openChecked returns a store whose parts must agree with one another when the spec ends.
func openChecked(limits l1.Limits) *store {
	GinkgoHelper()
	s := open[int, int](limits)
	DeferCleanup(func() { Expect(s.Audit()).To(Succeed()) })
	return s
}

func put(s *store, key int, size int64) { s.Put((&entry{Item: key}).Under(key), size, false) }

func putRange(s *store, from, to int) {
	for key := from; key < to; key++ {
		put(s, key, 100)
	}
}

// read uses the store as a cache does.
func read(s *store, key int) {
	if e := s.Find(key); e != nil {
		s.Hit(e)
		return
	}
	put(s, key, 100)
}

func resident(s *store, from, to int) (n int) {
	for key := from; key < to; key++ {
		if s.Find(key) != nil {
			n++
		}
	}
	return n
}
