package keys_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/keys"
)

var _ = DescribeTable("The text 1:2:3 of a key with the fields Player, Bag and Slot, under another build's fields",
	func(theirs, want string) {
		const own, text = "Player int64,Bag int64,Slot int64", "1:2:3"
		Expect(keys.Reorder(text, own, theirs)).To(Equal(want))
		Expect(keys.Reordered(own, theirs)).To(Equal(want != text))
	},
	Entry("stays if they are the same", "Player int64,Bag int64,Slot int64", "1:2:3"),
	Entry("stays if one is renamed", "Owner int64,Bag int64,Slot int64", "1:2:3"),
	Entry("stays if one is retyped", "Player int32,Bag int64,Slot int64", "1:2:3"),
	Entry("stays if there are fewer, since no text then fits both", "Bag int64,Player int64", "1:2:3"),
	Entry("stays if none is registered", "", "1:2:3"),
	Entry("follows a swap", "Bag int64,Player int64,Slot int64", "2:1:3"),
	Entry("follows a rotation", "Slot int64,Player int64,Bag int64", "3:1:2"),
	Entry("follows a swap of fields that are no longer exported", "bag int64,player int64,slot int64", "2:1:3"),
	Entry("follows a swap with a renamed field", "Bag int64,Owner int64,Slot int64", "2:1:3"),
)

var _ = It("A reordered text keeps its strings whole, whatever they hold", func() {
	type reversed struct{ C, B, A string }
	own, theirs := form[names](), form[reversed]()
	text, err := own.Text(names{"a:b", "", `%3A\:`})
	Expect(err).NotTo(HaveOccurred())
	Expect(theirs.Parse(keys.Reorder(text, own.Describe(), theirs.Describe()))).To(Equal(reversed{`%3A\:`, "", "a:b"}))
})
