package postgres

import (
	"encoding/json"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// As ed130a6 keeps it in Redis. If the spec fails, migrate these bytes: do not edit them to match.
const goldenPosition = `{"origin":{"system":"7450000000000000001","timeline":2,"publication":16400,"slot_made":23456789},"lsn":34567890,` +
	`"tables":[{"table":{"Database":"game","Schema":"public","Name":"players"},` +
	`"shape":{"last_column":3,"hash":18446744073709551615,"files":7,"alterations":9}}]}`

var _ = ginkgo.It("A saved position is read and written as it always was", func() {
	want := position{
		Origin: origin{System: "7450000000000000001", Timeline: 2, Publication: 16400, SlotMade: 23456789}, LSN: 34567890,
		Tables: []tableShape{{
			Table: change.Table{Database: "game", Schema: "public", Name: "players"},
			Shape: shape{LastColumn: 3, Hash: 1<<64 - 1, Files: 7, Alterations: 9},
		}},
	}
	var read position
	gomega.Expect(json.Unmarshal([]byte(goldenPosition), &read)).To(gomega.Succeed())
	gomega.Expect(read).To(gomega.Equal(want))
	gomega.Expect(json.Marshal(want)).To(gomega.BeEquivalentTo(goldenPosition))
})

var _ = ginkgo.It("The follower's queries are never compiled, whatever the URL says", func() {
	config, err := pgx.ParseConfig("postgres://feed@db/game?JIT=on")
	gomega.Expect(err).NotTo(gomega.HaveOccurred())
	configure(config)
	gomega.Expect(config.RuntimeParams).To(gomega.And(gomega.HaveKeyWithValue("jit", "off"), gomega.Not(gomega.HaveKey("JIT"))))
})

var _ = ginkgo.It("A flush that ends on a page's edge is no lag until the log goes on", func() {
	var b backlog
	first := time.Now()
	for _, flushed := range []pglogrepl.LSN{8192, 8192} {
		gomega.Expect(b.since(8000, flushed, first)).To(gomega.BeZero())
	}
	gomega.Expect(b.since(8000, 9000, first.Add(time.Second))).To(gomega.Equal(first))
	gomega.Expect(b.since(9000, 9000, first.Add(time.Second))).To(gomega.BeZero())
})
