package tiercache_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

var _ = Describe("The manual", func() {
	pages := func() []string { return append(must(filepath.Glob("docs/*.md")), "README.md") }
	read := func(path string) string { return string(must(os.ReadFile(path))) }
	unspaced := func(code string) string { return strings.Join(strings.Fields(code), " ") }

	It("shows only Go that is compiled as an Example", func() {
		var examples []string
		Expect(filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
			if name := filepath.Base(path); strings.HasPrefix(name, "example") && strings.HasSuffix(name, "_test.go") {
				examples = append(examples, unspaced(read(path)))
			}
			return err
		})).To(Succeed())

		snippets, compiled := 0, strings.Join(examples, "\n")
		for _, page := range pages() {
			for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(page), -1) {
				snippets++
				Expect(strings.Contains(compiled, unspaced(block[1]))).To(BeTrue(), "%s shows code that no Example has:\n%s", page, block[1])
			}
		}
		Expect(snippets).To(BeNumerically(">", 0))
	})

	It("links only to files that exist, and lists every page in the README", func() {
		for _, page := range pages() {
			for _, link := range regexp.MustCompile(`\]\(([^):#]+)[)#]`).FindAllStringSubmatch(read(page), -1) {
				Expect(filepath.Join(filepath.Dir(page), link[1])).To(BeAnExistingFile(), "linked from %s", page)
			}
			if page != "README.md" {
				Expect(read("README.md")).To(ContainSubstring("(" + page + ")"))
			}
		}
	})
})
