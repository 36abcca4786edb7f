package feed_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	. "github.com/tiercache/tiercache/testkit/harness"
)

// logging is a cache that adds its name to a log shared with others.
type logging struct {
	name string
	log  *[]string
}

func (l logging) Name() string                               { return l.name }
func (l logging) Delete(ctx context.Context, _ ...int) error { return l.Clear(ctx) }
func (l logging) Clear(context.Context) error {
	*l.log = append(*l.log, l.name)
	return nil
}

var _ = DescribeTable("Rules are applied in the order given",
	func(ctx SpecContext, messages []string, order ...string) {
		var log []string
		rule := func(cache, table string) feed.Rule { return feed.Table(logging{cache, &log}, table, "id") }
		f := Must(feed.New(rule("profiles", "badges"), rule("wallets", "wallets"), rule("players", "players"),
			rule("names", "players"), rule("cards", "players"), rule("profiles", "players")))
		var all [][]byte
		for _, m := range messages {
			all = append(all, []byte(m))
		}
		Expect(f.Apply(ctx, all...)).To(Succeed())
		Expect(log).To(Equal(order))
	},
	Entry("for a row", []string{canal("players", "UPDATE", `[{"id":"1"}]`, `null`)}, "players", "names", "cards", "profiles"),
	Entry("whatever the order of the messages", []string{`{"cache":"cards","key":1}`, `{"cache":"wallets","clear":true}`, `{"cache":"players","key":1}`},
		"wallets", "players", "cards"),
	Entry("so a cache comes again after what it is built on", []string{`{"cache":"profiles","key":1}`, `{"cache":"players","key":1}`},
		"profiles", "players", "profiles"),
	Entry("and only once if nothing lies between", []string{`{"cache":"profiles","key":1}`}, "profiles"),
)

var _ = Describe("Stats", func() {
	It("count rows, clears and unreadable messages", func() {
		g := newGame()
		Expect(g.Stats()).To(BeEmpty())
		Expect(g.apply(canal("players", "UPDATE", `[{"id":"1","name":"Al"},{"id":"2","name":"Bo"}]`, `[{"id":"3"}]`))).To(Succeed())
		Expect(g.apply(canal("logs", "INSERT", `[{"id":"1"}]`, `null`))).To(Succeed())
		Expect(g.apply(`{"cache":"players","key":1}`)).To(Succeed())
		Expect(g.apply(`{"cache":"motd","clear":true}`)).To(Succeed())
		Expect(g.apply(`{"cache":"unknown"}`)).NotTo(Succeed())
		Expect(g.Stats()).To(ConsistOf(feed.Stats{Kind: "queue", Following: true, Rows: 3, Clears: 1, Unreadable: 1}))
	})

	It("show a lag that grows while a cache fails, and ends when the feed is idle", func() {
		synctest.Test(suite, func(*testing.T) {
			defer GinkgoRecover()
			g := newGame()
			message := fmt.Sprintf(`{"table":"wallets","type":"INSERT","data":[{"owner":"1"}],"es":%d}`, time.Now().UnixMilli())
			g.players.Fail(errors.New("away"))
			Expect(g.apply(message)).NotTo(Succeed())
			time.Sleep(time.Minute)
			Expect(g.Stats()).To(ConsistOf(feed.Stats{Kind: "queue", Lag: time.Minute}))
			g.players.Fail(nil)
			Expect(g.apply(message)).To(Succeed())
			time.Sleep(29 * time.Second)
			Expect(g.Stats()).To(ConsistOf(feed.Stats{Kind: "queue", Following: true, Lag: time.Minute, Rows: 1}))
			time.Sleep(time.Second)
			Expect(g.Stats()[0].Lag).To(BeZero())
		})
	})
})
