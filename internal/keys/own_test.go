package keys_test

import (
	"testing"
	"unsafe"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

// wrapped keeps its text where only reflection reaches it.
type wrapped struct {
	parts [1]string
	held  any
}

func (w wrapped) MarshalText() ([]byte, error) { return []byte(w.parts[0]), nil }

func (w *wrapped) UnmarshalText(text []byte) error {
	*w = wrapped{[1]string{string(text)}, string(text)}
	return nil
}

func outlivesItsBuffer[K comparable](description string, keyOf func(string) K) TableEntry {
	return Entry(description, func() {
		buffer := []byte("ann")
		borrowed := keyOf(unsafe.String(&buffer[0], len(buffer)))
		own := form[K]().Own(borrowed)
		copy(buffer, "bob")
		Expect(borrowed).To(Equal(keyOf("bob")))
		Expect(own).To(Equal(keyOf("ann")))
	})
}

var _ = Describe("An owned key", func() {
	DescribeTable("stays as it was when the caller's buffer is used again", func(spec func()) { spec() },
		outlivesItsBuffer("a string", func(s string) string { return s }),
		outlivesItsBuffer("a named string", func(s string) realm { return realm(s) }),
		outlivesItsBuffer("each field of a struct", func(s string) names { return names{s, s[1:], s[2:]} }),
		outlivesItsBuffer("a nested struct", func(s string) everything { return everything{Seat: seat{realm(s), 7}, Big: 9} }),
		outlivesItsBuffer("a text marshaler's unexported array and interface", func(s string) wrapped { return wrapped{[1]string{s}, s} }),
	)

	It("costs nothing if it has no string", func() {
		f := form[owned]()
		Expect(testing.AllocsPerRun(10, func() { f.Own(owned{id, 1}) })).To(BeZero())
	})
})
