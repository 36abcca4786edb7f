package metricstest

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/stream"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// FeedLag is how old PlayFeed's messages are when it sends them.
const FeedLag = 90 * time.Second

// NewFeed returns a feed of the cache "player" that has not been run.
func NewFeed() *feed.Feed {
	GinkgoHelper()
	cache, err := tier.New(Open(tier.Options{LocalOnly: true}), tier.Config[string, int]{
		Name: "player", L1TTL: time.Hour, L2TTL: time.Hour,
		Load: func(context.Context, string) (int, error) { return 1, nil },
	})
	Expect(err).NotTo(HaveOccurred())
	f, err := feed.New(feed.Plain(cache))
	Expect(err).NotTo(HaveOccurred())
	return f
}

// PlayFeed runs f on the stream "changes" until stop, and returns once it has had 3 rows, 2 unreadable
// messages and its 2 opening clears.
func PlayFeed(f *feed.Feed) (stop func()) {
	GinkgoHelper()
	server, err := testenv.StartRedis()
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(server.Stop)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer GinkgoRecover()
		defer close(done)
		Expect(stream.Consume(ctx, f, stream.Options{Redis: server.Client, Stream: "changes", Logger: slog.New(slog.DiscardHandler)})).To(Succeed())
	}()
	stop = func() {
		cancel()
		Eventually(done, Patience).Should(BeClosed())
	}
	DeferCleanup(stop)
	Eventually(f.Stats, Patience).Should(ConsistOf(HaveField("Clears", BeEquivalentTo(2))))
	const astray = `{"cache":"unknown","key":1}` // unreadable, and no reason to clear
	for i, message := range []string{fmt.Sprintf(`{"cache":"player","keys":["%[1]s1","%[1]s2","%[1]s3"]}`, Secret), astray, astray} {
		id := fmt.Sprintf("%d-%d", time.Now().Add(-FeedLag).UnixMilli(), i)
		Expect(server.Client.Do(ctx, "XADD", "changes", id, "value", message).Err()).To(Succeed())
	}
	Eventually(f.Stats, Patience).Should(ConsistOf(And(HaveField("Following", true), HaveField("Unreadable", BeEquivalentTo(2)))))
	return stop
}
