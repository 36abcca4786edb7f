package memredis_test

import (
	"context"
	"fmt"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv/memredis"
)

func TestMemredis(t *testing.T) { RunSuite(t, "Redis in memory") }

var _ = Describe("Redis in memory", func() {
	const key = "{a}log"
	var (
		ctx  = context.Background()
		d    *memredis.Deployment
		home int // the key's master
	)
	connect := func(master int) *redis.Client {
		client := redis.NewClient(&redis.Options{Addr: d.Addrs()[master], Dialer: d.Dial, MaxRetries: -1, PoolSize: 1})
		DeferCleanup(client.Close)
		return client
	}
	id := func(n int) string { return fmt.Sprintf("%d-0", 1_000_000_000_000_000+n) }
	failWith := func(code string) OmegaMatcher { return MatchError(HavePrefix(code)) }

	BeforeEach(func() {
		d = memredis.New(2)
		home = d.MasterOf(key)
		DeferCleanup(d.Close)
	})

	It("adds to, trims and reads a stream", func() {
		c := connect(home)
		Expect(c.Do(ctx, "XADD", key, "NOMKSTREAM", id(1), "f", "v").Err()).To(MatchError(redis.Nil))
		for n := range 250 {
			Expect(c.Do(ctx, "XADD", key, "MINID", "~", id(n-100), id(n), "f", n).Err()).To(Succeed())
		}
		Expect(c.XLen(ctx, key).Val()).To(BeEquivalentTo(150))
		Expect(c.XRange(ctx, key, id(200), id(200)).Val()).To(HaveExactElements(HaveField("ID", id(200))))
		Expect(c.XRangeN(ctx, key, "("+id(200), "+", 1).Val()).To(HaveExactElements(HaveField("ID", id(201))))
		Expect(c.XRevRangeN(ctx, key, "+", "-", 1).Val()).To(HaveExactElements(HaveField("ID", id(249))))
		Expect(c.Do(ctx, "XADD", key, id(249), "f", "v").Err()).To(failWith("ERR The ID"))
		c.Set(ctx, key, "junk", 0)
		Expect(c.Eval(ctx, "return redis.call('XRANGE', KEYS[1], '-', '+')", []string{key}).Err()).To(failWith("WRONGTYPE"))
	})

	It("keeps a stream through a promotion and a migration", func() {
		connect(home).Do(ctx, "XADD", key, id(1), "f", "\x00\xff\r\n")
		data := d.Snapshot(home)
		connect(home).Do(ctx, "XADD", key, id(2), "f", "lost")
		d.Promote(home, data)
		d.BeginMigration(key)
		d.FinishMigrations()
		Expect(connect(1-home).XRange(ctx, key, "-", "+").Val()).To(Equal([]redis.XMessage{{ID: id(1), Values: map[string]any{"f": "\x00\xff\r\n"}}}))
	})

	It("has a new master_replid after a restart, and can refuse to tell it", func() {
		info := func() (string, error) {
			return connect(0).Eval(ctx, "return redis.pcall('INFO', 'replication')", nil).Text()
		}
		first := Must(info())
		Expect(first).To(MatchRegexp(`master_replid:[0-9a-f]{40}\r`))
		d.Restart(0, d.Snapshot(0))
		Expect(info()).NotTo(Equal(first))
		d.RefuseInfo()
		Expect(info()).Error().To(failWith("NOPERM"))
	})

	It("redirects a script in a migrating slot by which of its keys are left", func() {
		from, to, keys := connect(home), connect(1-home), []string{key, "{a}term"}
		d.BeginMigration(key)
		Expect(from.Eval(ctx, "return 1", keys).Err()).To(failWith("ASK"))
		to.Do(ctx, "ASKING")
		Expect(to.Set(ctx, key, 1, 0).Err()).To(Succeed())
		Expect(to.Get(ctx, key).Err()).To(failWith("MOVED"))
		to.Do(ctx, "ASKING")
		Expect(to.Eval(ctx, "return 1", keys).Err()).To(failWith("TRYAGAIN"))
		d.FinishMigrations()
		d.BeginMigration(key)
		Expect(to.Eval(ctx, "return 1", keys).Err()).To(failWith("TRYAGAIN"))
	})

	It("lets a script allocate on a full master only after a write", func() {
		c, set := connect(home), "redis.call('SET', KEYS[1], 1) return 1"
		d.SetFull(home, true)
		Expect(c.Set(ctx, key, 1, 0).Err()).To(failWith("OOM"))
		Expect(c.Eval(ctx, "redis.call('DEL', KEYS[1]) "+set, []string{key}).Err()).To(Succeed())
		Expect(c.Eval(ctx, set, []string{key}).Err()).To(failWith("OOM"))
	})

	It("lets a deposed master take writes until it is demoted", func() {
		old := connect(home)
		d.Depose(home, d.Snapshot(home))
		Expect(old.Set(ctx, key, 1, 0).Err()).To(Succeed())
		d.Demote()
		Expect(old.Get(ctx, key).Err()).To(MatchError(And(HavePrefix("MOVED"), HaveSuffix(d.Addrs()[home]))))
		Expect(connect(home).Get(ctx, key).Err()).To(MatchError(redis.Nil))
	})

	It("gives no TTL with PEXPIRE GT", func() {
		c := connect(home)
		Expect(c.Do(ctx, "PEXPIRE", key, 1, "GT").Int()).To(BeZero())
		c.Set(ctx, key, 1, 0)
		Expect(c.Do(ctx, "PEXPIRE", key, 1, "GT").Int()).To(BeZero())
		Expect(c.PTTL(ctx, key).Val()).To(BeEquivalentTo(-1))
	})
})
