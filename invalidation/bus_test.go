package invalidation_test

import (
	"context"
	"net"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv/memredis"
)

type told chan string

func (t told) Subscribed()                    { t <- "subscribed" }
func (t told) Received(*invalidation.Message) { t <- "received" }
func (t told) Lost(err error)                 { t <- "lost: " + err.Error() }

var _ = Describe("A Bus", func() {
	It("takes a second confirmation for a gap, since go-redis moves a subscription with no error", func() {
		near, far := memredis.Pipe("redis")
		client := redis.NewClient(&redis.Options{
			Protocol: 2, DisableIdentity: true, Dialer: func(context.Context, string, string) (net.Conn, error) { return near, nil },
		})
		DeferCleanup(client.Close)
		const confirmation = "*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n"
		Must(far.Write([]byte("-ERR unknown command 'hello'\r\n" + confirmation + confirmation)))

		events := make(told, 10)
		bus := invalidation.Listen(client, events, "a")
		DeferCleanup(func() { bus.Close(context.Background()) })
		for _, want := range []string{"subscribed", "lost: the subscription has moved to another server", "subscribed"} {
			Eventually(events).Should(Receive(Equal(want)))
		}
	})
})
