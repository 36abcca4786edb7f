package main

import (
	"errors"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

func is(status, phrase string) OmegaMatcher {
	return And(HaveField("Status", status), HaveField("Detail", ContainSubstring(phrase)))
}

var _ = Describe("doctor's verdict", func() {
	type told = map[string]string

	Context("on a state that a healthy server cannot be put in", func() {
		w := on(testenv.Sentinel)

		// The changes go over what a real master with replicas has told, so their names are real.
		DescribeTable("is", func(check func(*server) verdict, changes told, status, phrase string) {
			s := &server{topology: "sentinel"}
			s.readSettings(ctx, w.redis.MasterOf("").Client)
			for name, value := range changes {
				Expect(s.settings).To(HaveKey(name))
				s.settings[name] = value
			}
			Expect(check(s)).To(is(status, phrase))
		},
			Entry("an old version", (*server).version, told{"redis_version": "6.2.14"}, "warn", "redis 6.2.14 is older"),
			Entry("a hidden version", (*server).version, told{"redis_version": ""}, "unchecked", "does not tell"),
			Entry("a new version", (*server).version, told{"redis_version": "10.0.1"}, "ok", "10.0.1"),
			Entry("expired keys that linger", (*server).expiry, told{"expired_stale_perc": "40.20"}, "warn", "about 40% of the keys"),
			Entry("a failed snapshot", (*server).persistence,
				told{"save": "60 1", "rdb_last_bgsave_status": "err", "stop-writes-on-bgsave-error": "yes"}, "fail", "refuses every write"),
			Entry("a failed snapshot that stops no write", (*server).persistence,
				told{"save": "60 1", "rdb_last_bgsave_status": "err", "stop-writes-on-bgsave-error": "no"}, "warn", "RDB snapshots"),
			Entry("a failed AOF", (*server).persistence, told{"appendonly": "yes", "aof_last_write_status": "err"}, "fail", "refuses every write"),
			Entry("a replica that lags", (*server).replication, told{"slave0": "ip=10.0.0.2,port=6379,state=online,offset=1,lag=9"}, "warn", "is behind"),
			Entry("a replica that syncs", (*server).replication, told{"slave0": "ip=10.0.0.2,port=6379,state=wait_bgsave,offset=0,lag=0"}, "warn", "is behind"),
			Entry("a replica in step", (*server).replication,
				told{"connected_slaves": "1", "slave0": "ip=10.0.0.2,port=6379,state=online,offset=1,lag=1"}, "ok", "1 replica in step"),
			Entry("nothing to fail over to", (*server).replication, told{"connected_slaves": "0"}, "warn", "nothing to fail over to"),
			Entry("limits with no pubsub class", (*server).buffers, told{"client-output-buffer-limit": "normal 0 0 0"}, "unchecked", "no pubsub class"),
			Entry("a small soft limit", (*server).buffers, told{"client-output-buffer-limit": "pubsub 0 1048576 5"}, "warn", "soft 1.0 MiB for 5 s"),
		)
	})

	Context("on the way to the server", func() {
		w := on(testenv.Standalone)
		var link *testenv.Link
		var master *redis.Client
		BeforeEach(func() {
			link = Must(w.redis.NewLink())
			DeferCleanup(link.Close)
			master = link.Client().(*redis.Client)
		})

		It("advises a RedisTimeout for a long round trip", func() {
			link.Delay(testenv.Commands, 30*time.Millisecond)
			Expect(checkRoundTrip(ctx, master)).To(And(is("warn", "from here"), HaveField("Advice", ContainSubstring("RedisTimeout"))))
		})

		It("claims nothing of a server that stops answering", func() {
			c := &connection{store: Must(l2.New(l2.Config{Redis: master, Prefix: w.prefix})), prefix: w.prefix}
			link.Cut(testenv.Commands)
			Expect(checkRoundTrip(ctx, master)).To(is("unchecked", "TIME failed"))
			Expect(c.checkPermissions(ctx, master, nil)).To(is("unchecked", "cannot tell what it would refuse"))
		})

		It("doubts a prefix with no cache, and names a damaged list of them", func() {
			Expect(w.doctor(0)).To(says("caches", "warn", "none under the prefix "+w.prefix))
			Expect(w.redis.Client.HSet(ctx, w.prefix+":#caches", "player", "{").Err()).To(Succeed())
			Expect(w.doctor(exitNo)).To(says("caches", "fail", "damaged"))
			Expect(checkCaches("game", nil, errors.New("no")).Advice).To(ContainSubstring("game:#caches"))
		})
	})

	It("names the risks that only a Cluster has, and a master that is gone", Label("cluster"), func() {
		cluster := Must(testenv.Start(testenv.Cluster, "--cluster-link-sendbuf-limit", "1mb"))
		DeferCleanup(cluster.Stop)
		w := new(world).use(cluster)
		Expect(cluster.OnMasters("CONFIG", "SET", "save", "3600 1")).To(Succeed())
		Expect(w.doctor(0)).To(And(says("buffers", "ok", ""), says("persistence", "warn", "replay the writes")))
		for setting, status := range map[string]string{"yes": "warn", "no": "ok"} {
			Expect(cluster.OnMasters("CONFIG", "SET", "cluster-require-full-coverage", setting)).To(Succeed())
			Expect(w.doctor(0)).To(says("coverage", status, "master"))
		}
		Expect(new(server).coverage()).To(is("unchecked", "cluster-require-full-coverage"))

		// A master with no replica is not replaced.
		for _, server := range cluster.Servers() {
			if Must(server.Client.InfoMap(ctx, "replication").Result())["Replication"]["role"] == "slave" {
				server.Kill()
			}
		}
		gone, left := cluster.MasterOf(w.prefix+":#control"), cluster.Masters()
		left = slices.DeleteFunc(left, func(s *testenv.Server) bool { return s == gone })
		gone.Kill()
		// A command with no key goes to any master, so one run would not do.
		for _, url := range slices.Repeat([]string{left[0].Addr, gone.Addr + "?addr=" + left[1].Addr}, 3) {
			result := w.run("doctor", "--redis", "redis://"+url)
			Expect(result).To(HaveField("Code", exitNo))
			Expect(result.Out).To(MatchRegexp(`fail +connection +a master is down.*\[` + gone.Addr + `\]\n +-> bring the master back`))
			Expect(result.Out).To(And(MatchRegexp(`unchecked +bypass`), MatchRegexp(`ok +permissions .*`+left[0].Addr), Not(MatchRegexp(`fail +pub/sub`))))
		}
	})
})
