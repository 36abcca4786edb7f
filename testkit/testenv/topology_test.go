package testenv_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = Describe("A topology", func() {
	for _, kind := range testenv.Kinds() {
		Context(string(kind), Ordered, func() {
			var topo *testenv.Topology
			BeforeAll(func() {
				topo = Must(testenv.Start(kind))
				DeferCleanup(topo.Stop)
			})
			BeforeEach(func() { Expect(topo.Reset()).To(Succeed()) })

			It("knows the master of each key", func(ctx context.Context) {
				for i := range 30 {
					key := fmt.Sprintf([]string{"k%d", "a{%d}b", "{}%d"}[i%3], i)
					Expect(topo.MasterOf(key).Client.Set(ctx, key, i, 0).Err()).To(Succeed())
					Expect(topo.Client.Get(ctx, key).Int()).To(Equal(i))
				}
			})

			It("is reached from the environment, and through a link until that is cut", func(ctx context.Context) {
				name, value, _ := strings.Cut(topo.Env(), "=")
				Expect(os.Setenv(name, value)).To(Succeed())
				DeferCleanup(os.Unsetenv, name)
				link := Must(Must(testenv.EndpointFromEnv()).NewLink())
				DeferCleanup(link.Close)
				client := link.Client()

				Expect(client.Set(ctx, "k", "v", 0).Err()).To(Succeed())
				link.Cut(testenv.All)
				short, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
				defer cancel()
				Expect(client.Del(short, "k").Err()).NotTo(Succeed())
				link.Heal()
				Eventually(func() string { return client.Get(ctx, "k").Val() }).Should(Equal("v"))
			})

			It("revives a killed server", func(ctx context.Context) {
				topo.MasterOf("k").Kill()
				Expect(topo.Heal()).To(Succeed())
				Expect(topo.Client.Set(ctx, "k", "v", 0).Err()).To(Succeed())
				Expect(topo.WaitReplicated()).To(Succeed())
			})

			if kind == testenv.Standalone {
				It("refuses a failover", func() {
					Expect(topo.Failover("k")).To(MatchError(ContainSubstring("no replica")))
				})
				return
			}

			DescribeTable("promotes the replica",
				func(ctx context.Context, promote func(*testenv.Topology, string) error, lag, survives bool) {
					link := Must(topo.NewLink())
					DeferCleanup(link.Close)
					client := link.Client()
					old := topo.MasterOf("k")
					Expect(client.Set(ctx, "k", "replicated", 0).Err()).To(Succeed())
					Expect(topo.WaitReplicated()).To(Succeed())
					if lag {
						Expect(topo.CutReplication("k")).To(Succeed())
						Expect(client.Set(ctx, "k", "lost", 0).Err()).To(Succeed())
					}

					Expect(promote(topo, "k")).To(Succeed())

					Expect(topo.MasterOf("k")).NotTo(BeIdenticalTo(old))
					Expect(old.Client.Ping(ctx).Err() == nil).To(Equal(survives))
					Expect(topo.Client.Get(ctx, "k").Result()).To(Equal("replicated"))
					Eventually(func() string {
						if cluster, ok := client.(*redis.ClusterClient); ok {
							cluster.ReloadState(ctx)
						}
						client.Set(ctx, "k", "new", 0)
						return topo.MasterOf("k").Client.Get(ctx, "k").Val()
					}).Should(Equal("new"))
				},
				Entry("gracefully", (*testenv.Topology).Failover, false, true),
				Entry("gracefully, losing what it lagged by", (*testenv.Topology).Failover, true, true),
				Entry("of a killed master, losing what it lagged by", (*testenv.Topology).KillMaster, true, false),
			)

			if kind != testenv.Cluster {
				return
			}

			It("holds a slot half-way between masters", func(ctx context.Context) {
				old := topo.MasterOf("{t}a")
				Expect(topo.Client.MSet(ctx, "{t}a", 1, "{t}b", 2).Err()).To(Succeed())
				migration := Must(topo.BeginMigration("{t}a"))
				Expect(migration.MoveKeys("{t}a")).To(Succeed())
				Expect(old.Client.Get(ctx, "{t}a").Err()).To(MatchError(HavePrefix("ASK")))
				Expect(old.Client.Get(ctx, "{t}b").Int()).To(Equal(2))

				Expect(migration.Finish()).To(Succeed())
				Expect(old.Client.Get(ctx, "{t}b").Err()).To(MatchError(HavePrefix("MOVED")))
				Expect(topo.MasterOf("{t}b").Client.Get(ctx, "{t}b").Int()).To(Equal(2))
			})
		})
	}

	DescribeTable("can have a wrong clock", func(ctx context.Context, skew time.Duration) {
		topo := Must(testenv.StartSkewed(testenv.Standalone, skew))
		DeferCleanup(topo.Stop)
		Expect(topo.Client.Time(ctx).Result()).To(BeTemporally("~", time.Now().Add(skew), time.Minute))
	}, Entry("ahead", time.Hour), Entry("behind", -time.Hour))
})
