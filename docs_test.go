package tiercache_test

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
)

var _ = Describe("The manual", func() {
	pages := func() []string { return append(Must(filepath.Glob("docs/*.md")), "README.md", "CHANGELOG.md") }
	read := func(path string) string { return string(Must(os.ReadFile(path))) }
	unspaced := func(code string) string { return strings.Join(strings.Fields(code), " ") }

	It("shows only Go that is compiled, as an Example or under examples", func() {
		var examples []string
		Expect(filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
			if name := filepath.Base(path); strings.HasSuffix(name, ".go") && (strings.HasPrefix(name, "example") || strings.HasPrefix(path, "examples/")) {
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

	It("has every page that the code names", func() {
		Expect(filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(path, ".go") {
				for _, page := range regexp.MustCompile(`docs/[\w-]+\.md`).FindAllString(read(path), -1) {
					Expect(page).To(BeAnExistingFile(), "named in %s", path)
				}
			}
			return err
		})).To(Succeed())
	})

	It("links only to headings that exist", func() {
		anchors := func(page string) (all []string) {
			for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(read(page), -1) {
				words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
				all = append(all, strings.ReplaceAll(words, " ", "-"))
			}
			return all
		}
		for _, page := range pages() {
			for _, link := range regexp.MustCompile(`\]\(([^):#]*)#([^)]+)\)`).FindAllStringSubmatch(read(page), -1) {
				target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
				Expect(anchors(target)).To(ContainElement(link[2]), "%s links to %s", page, link[0])
			}
		}
	})

	It("cites, for each invariant, specs that exist", func() {
		citations := regexp.MustCompile(`\]\(\.\./(specs/[^)]+)\): ((?:"[^"]+"(?:, )?)+)`).FindAllStringSubmatch(read("docs/architecture.md"), -1)
		Expect(citations).NotTo(BeEmpty())
		for _, citation := range citations {
			for _, name := range regexp.MustCompile(`"([^"]+)"`).FindAllStringSubmatch(citation[2], -1) {
				Expect(strings.Contains(read(citation[1]), name[1])).To(BeTrue(), "%s has no spec %s", citation[1], name[0])
			}
		}
	})
})
