package tiercache_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
)

const module = "github.com/tiercache/tiercache/"

// projectImports lists, by folder, the folders that its code imports. Specs may import anything.
func projectImports() map[string][]string {
	imports := map[string][]string{}
	Expect(filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			folder := filepath.ToSlash(filepath.Dir(path))
			imported := imports[folder]
			for _, spec := range Must(parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)).Imports {
				if other, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours {
					imported = append(imported, other)
				}
			}
			imports[folder] = imported
		}
		return err
	})).To(Succeed())
	return imports
}

var _ = DescribeTable("Imports point one way, directly or through other packages",
	func(importers, forbidden string) {
		imports, checked := projectImports(), 0
		matches := func(pattern, folder string) bool {
			return regexp.MustCompile("^(" + pattern + ")$").MatchString(folder)
		}
		chains, queue := map[string]string{}, []string(nil)
		for folder := range imports {
			if matches(importers, folder) {
				chains[folder], queue = folder, append(queue, folder)
			}
		}
		for ; checked < len(queue); checked++ {
			for _, next := range imports[queue[checked]] {
				chain := chains[queue[checked]] + " imports " + next
				Expect(matches(forbidden, next)).To(BeFalse(), chain)
				if chains[next] == "" {
					chains[next], queue = chain, append(queue, next)
				}
			}
		}
		Expect(checked).NotTo(BeZero(), "no package matches %s", importers)
	},
	Entry("the tiers, the codecs and the feeds know nothing of the cache above them",
		`l1|l2|codec(/.*)?|invalidation(/(feed|stream|binlog|postgres))?`, `tier|internal/(fetch|copies|keeper|fleet)(/.*)?`),
	Entry("L1 knows nothing of Redis", `l1`, `l2|invalidation`),
	Entry("L2 knows nothing of L1, or of values", `l2`, `l1|codec|internal/values`),
	Entry("the parts of the fleet know nothing of the whole", `internal/fleet/.*`, `internal/fleet`),
	Entry("the fleet knows nothing of misses or copies", `internal/fleet`, `internal/(fetch|copies)|l1`),
	Entry("the copies know nothing of misses", `internal/copies`, `internal/fetch`),
	Entry("a miss knows nothing of the features built on it", `internal/fetch`, `internal/(keeper|verify)`),
	Entry("nothing sees the API from below", `internal/.*`, `tier`),
	Entry("the API brings no feed and no exporter with it", `tier`, `invalidation/.*|metrics/.*|codec/proto`),
	Entry("nothing that ships imports what is there for the specs",
		`tier|cmd/.*|examples/.*|metrics/tier.*|invalidation/(feed|stream|binlog|postgres)`, `testkit/.*|specs/.*`),
)
