package stream_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/stream"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

func TestStream(t *testing.T) { RunSuite(t, "stream") }

const (
	changes    = "changes"
	unreadable = "changes:unreadable"
)

var (
	topo    *testenv.Topology
	players *feedtest.Recorder[int]

	bg      = context.Background()
	errAway = errors.New("away")
)

func use(kind testenv.Kind) {
	BeforeEach(func() {
		topo, players = EmptyRedis(kind), feedtest.NewRecorder[int]("players")
		// A consumer that makes the group clears, which would hide a lost invalidation.
		Expect(topo.Client.XGroupCreateMkStream(bg, changes, usualGroup(), "0").Err()).To(Succeed())
	})
}

// usualGroup returns the name of feedOf's group.
var usualGroup = sync.OnceValue(func() string {
	stop := run(feedOf(feedtest.NewRecorder[int]("players")), topo.Client)
	Eventually(groups).Should(HaveLen(1))
	stop()
	name := Must(groups())[0]
	Expect(topo.Client.Del(bg, changes).Err()).To(Succeed())
	return name
})

func groups() (names []string, err error) {
	all, err := topo.Client.XInfoGroups(bg, changes).Result()
	for _, group := range all {
		names = append(names, group.Name)
	}
	return names, err
}

func feedOf(cache feed.Cache[int]) *feed.Feed {
	return Must(feed.New(feed.Table(cache, "game.players", "id")))
}

func consume(cache feed.Cache[int], client redis.UniversalClient, configure ...func(*stream.Options)) *feed.Feed {
	f := feedOf(cache)
	run(f, client, configure...)
	return f
}

func run(f *feed.Feed, client redis.UniversalClient, configure ...func(*stream.Options)) (stop func()) {
	opts := stream.Options{Redis: client, Stream: changes, ClaimAfter: 200 * time.Millisecond, Logger: feedtest.Logger()}
	for _, change := range configure {
		change(&opts)
	}
	return feedtest.Background(func(ctx context.Context) error { return stream.Consume(ctx, f, opts) })
}

func add(fields ...string) string {
	GinkgoHelper()
	return Must(topo.Client.XAdd(bg, &redis.XAddArgs{Stream: changes, Values: fields}).Result())
}

func changed(id int) string {
	return fmt.Sprintf(`{"op":"u","before":null,"after":{"id":%d},"source":{"db":"game","table":"players"}}`, id)
}

func pending() (int, error) {
	summary, err := topo.Client.XPending(bg, changes, usualGroup()).Result()
	if err != nil {
		return 0, err
	}
	return int(summary.Count), nil
}

func setAside() ([]redis.XMessage, error) {
	return topo.Client.XRange(bg, unreadable, "-", "+").Result()
}

// abandon delivers what is in the stream to a consumer that never answers.
func abandon() {
	Must(topo.Client.XReadGroup(bg, &redis.XReadGroupArgs{Group: usualGroup(), Consumer: "dead", Streams: []string{changes, ">"}}).Result())
}

func readsNew(c testenv.Command) bool {
	return testenv.Named("XREADGROUP")(c) && slices.Contains(c.Args, ">")
}

var _ = Describe("A consumer", func() {
	for _, kind := range testenv.Kinds() {
		Context("on "+string(kind), func() {
			use(kind)

			It("applies old and new entries in each layout, and sets aside what it cannot read", func() {
				add(`{"id":1}`, changed(1))
				f := consume(players, topo.Client)
				add("key", `{"id":2}`, "value", changed(2))
				add(`{"id":2}`, "default")
				add("message", `{"cache":"players","key":3}`)
				Eventually(players.Keys).Should(ConsistOf(1, 2, 3))
				Expect(players.Clears()).To(BeZero())

				pipe := topo.Client.TxPipeline() // one batch, and so one clear
				bad := pipe.XAdd(bg, &redis.XAddArgs{Stream: changes, Values: []string{"message", "junk"}})
				pipe.XAdd(bg, &redis.XAddArgs{Stream: changes, Values: []string{"cache", "players", "key", "9"}})
				Must(pipe.Exec(bg))
				Eventually(players.Clears).Should(Equal(1))
				Eventually(pending).Should(BeZero())
				Expect(setAside()).To(HaveExactElements(
					HaveField("Values", And(HaveKeyWithValue("id", bad.Val()), HaveKeyWithValue("message", "junk"), HaveKeyWithValue("reason", ContainSubstring("not JSON")))),
					HaveField("Values", HaveKeyWithValue("reason", ContainSubstring("has 2 fields"))),
				))
				Eventually(f.Stats).Should(ConsistOf(And(HaveField("Kind", "stream"), HaveField("Origin", changes), HaveField("Following", true),
					HaveField("Lag", BeNumerically(">", 0)), HaveField("Rows", BeNumerically(">=", 3)), HaveField("Unreadable", BeNumerically(">=", 2)))))
			})

			It("claims a dead consumer's messages, and then forgets it", func() {
				add("m", changed(1))
				abandon()
				consume(players, topo.Client)
				Eventually(players.Keys).Should(ConsistOf(1))
				Eventually(pending).Should(BeZero())
				Eventually(func() ([]redis.XInfoConsumer, error) {
					return topo.Client.XInfoConsumers(bg, changes, usualGroup()).Result()
				}).ShouldNot(ContainElement(HaveField("Name", "dead")))
			})

			It("carries on after FLUSHALL and after an outage", func() {
				link := feedtest.Link(topo)
				consume(players, link.Client())
				Expect(topo.OnMasters("FLUSHALL")).To(Succeed())
				Eventually(players.Clears).ShouldNot(BeZero())
				add("m", changed(1))
				Eventually(players.Keys).Should(ContainElement(1))
				link.Cut(testenv.All)
				add("m", changed(2))
				link.Heal()
				Eventually(players.Keys).Should(ContainElement(2))
				Eventually(pending).Should(BeZero())
			})

			if kind == testenv.Standalone {
				return
			}
			It("carries on after a failover", func() {
				f := consume(players, feedtest.Link(topo).Client())
				Eventually(f.Stats).Should(ConsistOf(HaveField("Following", true)))
				Expect(topo.Failover(changes)).To(Succeed())
				Eventually(func() []int {
					topo.Client.XAdd(bg, &redis.XAddArgs{Stream: changes, Values: []string{"m", changed(1)}})
					return players.Keys()
				}).Should(ContainElement(1))
			})
		})
	}

	Context("in trouble", func() {
		use(testenv.Standalone)

		It("acknowledges only once the invalidation has worked", func() {
			players.Fail(errAway)
			add("m", changed(1))
			f := consume(players, topo.Client)
			Eventually(players.Failures).Should(BeNumerically(">=", 2))
			Expect(f.Stats()).To(ConsistOf(And(HaveField("Following", false), HaveField("Lag", BeNumerically(">", 0)))))
			Expect(pending()).To(Equal(1))
			players.Fail(nil)
			Eventually(pending).Should(BeZero())
			Expect(players.Keys()).To(ContainElement(1))
		})

		It("lets a healthy consumer take what it cannot apply", func() {
			broken := feedtest.NewRecorder[int]("players")
			broken.Fail(errAway)
			add("m", changed(1))
			consume(broken, topo.Client)
			Eventually(broken.Failures).ShouldNot(BeZero())
			consume(players, topo.Client)
			Eventually(players.Keys).Should(ConsistOf(1))
		})

		It("recovers messages whose delivery was lost", func() {
			add("m", changed(1))
			link := feedtest.Link(topo)
			trap := link.DropReply(readsNew)
			consume(players, link.Client())
			Eventually(trap.Caught()).Should(BeClosed())
			Eventually(players.Keys).Should(ConsistOf(1))
		})

		It("clears its caches if an abandoned message was trimmed", func() {
			add("m", changed(1))
			abandon()
			Expect(topo.Client.XTrimMaxLen(bg, changes, 0).Err()).To(Succeed())
			consume(players, topo.Client)
			Eventually(players.Clears).ShouldNot(BeZero())
			Eventually(pending).Should(BeZero())
		})

		DescribeTable("leaves the clear to its successor if it ends before it could clear for", func(lose func() error) {
			add("m", changed(1))
			abandon()
			add("m", changed(2))
			Expect(lose()).To(Succeed())
			broken := feedtest.NewRecorder[int]("players")
			broken.Fail(errAway)
			stop := feedtest.Background(func(ctx context.Context) error {
				return stream.Consume(ctx, feedOf(broken), stream.Options{Redis: topo.Client, Stream: changes, Logger: feedtest.Logger()})
			})
			Eventually(broken.Failures).ShouldNot(BeZero())
			stop()

			consume(players, topo.Client)
			add("m", changed(3))
			Eventually(func() bool { return players.Clears() > 0 || slices.Contains(players.Keys(), 3) }).Should(BeTrue())
			Expect(players.Clears()).NotTo(BeZero())
		},
			Entry("an evicted stream", func() error { return topo.Client.Del(bg, changes).Err() }),
			Entry("a trimmed message", func() error { return topo.Client.XTrimMaxLen(bg, changes, 1).Err() }),
		)

		It("does not take a message that another consumer has just finished and trimmed for a lost one", func() {
			id := add("m", changed(1))
			abandon()
			link := feedtest.Link(topo)
			trap := link.HoldReply(testenv.Named("XPENDING"))
			consume(players, link.Client())
			Eventually(trap.Caught()).Should(BeClosed())
			Expect(topo.Client.XAck(bg, changes, usualGroup(), id).Err()).To(Succeed())
			Expect(topo.Client.XTrimMaxLen(bg, changes, 0).Err()).To(Succeed())
			trap.Release()
			add("m", changed(2))
			Eventually(players.Keys).Should(ConsistOf(2))
			Expect(players.Clears()).To(BeZero())
		})

		It("clears and warns when the stream is evicted, and not before", func() {
			logger, log := feedtest.Log()
			consume(players, topo.Client, func(o *stream.Options) { o.Logger = logger })
			add("m", changed(1))
			Eventually(players.Keys).Should(ContainElement(1))
			Expect(players.Clears()).To(BeZero())
			Expect(topo.Client.Del(bg, changes).Err()).To(Succeed())
			Eventually(log).Should(gbytes.Say("WARN.*evicted"))
			Expect(players.Clears()).To(Equal(2), "before and after it makes the group")
		})

		It("warns once of a key that it cannot read, and clears each time", func() {
			logger, log := feedtest.Log()
			consume(players, topo.Client, func(o *stream.Options) { o.Logger = logger })
			for n := 1; n <= 2; n++ {
				add("m", `{"table":"players","type":"DELETE","data":[{"uid":"1"}]}`)
				Eventually(setAside).Should(HaveLen(n))
			}
			Eventually(players.Clears).Should(Equal(2))
			Expect(strings.Count(string(log.Contents()), "column id")).To(Equal(1))
		})

		It("trims, if asked to, what every group has acknowledged", func() {
			Expect(topo.Client.XGroupCreate(bg, changes, "audit", "0").Err()).To(Succeed())
			pipe := topo.Client.Pipeline()
			for id := 1; id <= 1000; id++ {
				pipe.XAdd(bg, &redis.XAddArgs{Stream: changes, ID: fmt.Sprint(id), Values: []string{"m", `{"cache":"players","key":1}`}})
			}
			Must(pipe.Exec(bg))
			Must(topo.Client.XReadGroup(bg, &redis.XReadGroupArgs{Group: "audit", Consumer: "a", Streams: []string{changes, ">"}, Count: 800}).Result())
			acknowledge := func(from, to int) {
				for id := from; id <= to; id++ {
					pipe.XAck(bg, changes, "audit", fmt.Sprint(id))
				}
				Must(pipe.Exec(bg))
			}
			length := func() (int64, error) { return topo.Client.XLen(bg, changes).Result() }
			acknowledge(1, 350)
			consume(players, topo.Client, func(o *stream.Options) { o.Trim = true })
			// Redis trims by the hundred.
			Eventually(length).Should(BeNumerically("<", 750))
			Expect(length()).To(BeNumerically(">=", 650), "the rest is pending in the other group")
			acknowledge(351, 800)
			Eventually(length).Should(BeNumerically("<=", 300))
			Expect(length()).To(BeNumerically(">=", 200), "the other group has not read the rest")
		})

		It("spares the entry before a pending one, by which its reader knows that none was lost", func() {
			Expect(topo.Client.XGroupCreate(bg, changes, "audit", "0").Err()).To(Succeed())
			var ids []string
			for id := range 4 {
				ids = append(ids, add("m", changed(id)+strings.Repeat(" ", 5000))) // so large that Redis trims them one by one
			}
			Must(topo.Client.XReadGroup(bg, &redis.XReadGroupArgs{Group: "audit", Consumer: "a", Streams: []string{changes, ">"}}).Result())
			Must(topo.Client.XAck(bg, changes, "audit", ids[:3]...).Result())
			consume(players, topo.Client, func(o *stream.Options) { o.Trim = true })
			Eventually(func() int64 { return topo.Client.XLen(bg, changes).Val() }).Should(BeEquivalentTo(2))
		})

		It("clears when the stream is evicted, although another fleet has made a group in the new one", func() {
			consume(players, topo.Client)
			add("m", changed(1))
			Eventually(players.Keys).Should(ContainElement(1))
			pipe := topo.Client.TxPipeline()
			pipe.Del(bg, changes)
			pipe.XGroupCreateMkStream(bg, changes, "tier", "0")
			Must(pipe.Exec(bg))
			Eventually(players.Clears).ShouldNot(BeZero())
		})

		It("bounds what it sets aside", func() {
			pipe := topo.Client.Pipeline()
			for range 1200 {
				pipe.XAdd(bg, &redis.XAddArgs{Stream: changes, Values: []string{"m", "junk"}})
			}
			Must(pipe.Exec(bg))
			add("m", strings.Repeat("x", feed.MaxMessageSize+1))
			add("m", changed(1))
			consume(players, topo.Client)
			Eventually(players.Keys).Should(ContainElement(1))
			Eventually(pending).Should(BeZero())
			Expect(players.Clears()).To(BeNumerically("<=", 2), "for three batches")
			kept := Must(setAside())
			Expect(kept).To(HaveLen(1000))
			Expect(kept[999].Values).To(And(HaveKeyWithValue("message", HaveLen(16<<10)), HaveKeyWithValue("reason", ContainSubstring("over the limit"))))
		})

		It("neither loses nor waits for a message that it cannot set aside", func() {
			Expect(topo.Client.Set(bg, unreadable, "in the way", 0).Err()).To(Succeed())
			add("m", `{"cache":"unknown","key":1}`)
			add("m", changed(1))
			consume(players, topo.Client)
			Eventually(players.Keys).Should(ContainElement(1))
			add("m", changed(2))
			Eventually(players.Keys).Should(ContainElement(2))
			Eventually(pending).Should(Equal(1))
			Expect(topo.Client.Del(bg, unreadable).Err()).To(Succeed())
			Eventually(setAside).Should(HaveLen(1))
		})

		DescribeTable("refuses by name", func(ctx SpecContext, cause string, spoil func(*stream.Options)) {
			opts := stream.Options{Redis: topo.Client, Stream: changes}
			spoil(&opts)
			Expect(stream.Consume(ctx, feedOf(players), opts)).To(MatchError(ContainSubstring(cause)))
		},
			Entry("no Redis", "Options.Redis", func(o *stream.Options) { o.Redis = nil }),
			Entry("a bad prefix", "Options.Prefix", func(o *stream.Options) { o.Prefix = "a:b" }),
			Entry("no stream", "Options.Stream", func(o *stream.Options) { o.Stream = "" }),
			Entry("a loop", "Options.SetAside", func(o *stream.Options) { o.SetAside = changes }),
			Entry("a bare number", "Options.ClaimAfter", func(o *stream.Options) { o.ClaimAfter = 5 }),
			Entry("a key of another type", "not a stream", func(o *stream.Options) { o.Redis.Set(bg, changes, "x", 0) }, SpecTimeout(Patience)),
			Entry("a closed client", "closed", func(o *stream.Options) {
				o.Redis = topo.NewClient()
				Expect(o.Redis.Close()).To(Succeed())
			}, SpecTimeout(Patience)),
		)
	})
})
