package main

import (
	"context"
	"runtime/debug"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

var _ = Describe("version", func() {
	DescribeTable("needs no Redis",
		func(pattern string, args ...string) {
			var out strings.Builder
			a := &app{stdout: &out, stderr: &out, getenv: func(string) string { return "" }}
			Expect(a.run(context.Background(), args)).To(BeZero())
			Expect(out.String()).To(MatchRegexp(pattern))
		},
		Entry("as text", `^tiercache \S+\n$`, "version"),
		Entry("as JSON", `^\{"version":"\S+"\}\n$`, "version", "--json"),
	)

	DescribeTable("is that of the code that was compiled",
		func(build *debug.BuildInfo, want string) {
			Expect(versionOf(build, build != nil).Version).To(Equal(want))
		},
		Entry("a release", &debug.BuildInfo{Main: debug.Module{Version: "v1.2.3"}}, "v1.2.3"),
		Entry("a module replaced by a directory", &debug.BuildInfo{Main: debug.Module{Version: "v1.2.3", Replace: &debug.Module{Path: "../tiercache"}}}, "(devel)"),
		Entry("a build with no record", nil, "(devel)"),
	)
})
