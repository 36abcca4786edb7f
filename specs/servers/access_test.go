package servers_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Access to Redis", RealOnly, func() {
	type clientSetting = func(*redis.UniversalOptions)
	// connect opens an instance on a client with these settings, whether or not Redis accepts them.
	connect := func(w *World, setting clientSetting) *Instance {
		GinkgoHelper()
		client := w.Redis.NewClient(setting)
		DeferCleanup(client.Close)
		s := w.OpenOn(nil, func(o *tier.Options) { o.Redis, o.LocalOnly = client, false })
		return &Instance{Cache: w.Wallets(s, TaggedByID), Server: s}
	}
	expectShared := func(w *World, a, b *Instance) {
		GinkgoHelper()
		a.AwaitHealthy()
		b.AwaitHealthy()
		w.DB.Set("ann", 100)
		Expect(a.Get(ctx, "ann")).To(Equal(100))
		Expect(b.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 100))
		for gold, write := range EveryWalletWrite {
			w.DB.Set("ann", gold)
			Expect(write.Do(a, "ann", gold)).To(Succeed(), write.Name)
			Eventually(b.Gold("ann")).Should(Equal(gold), write.Name)
		}
	}
	opening := func(w *World, setting clientSetting) error {
		client := w.Redis.NewClient(setting)
		DeferCleanup(client.Close)
		opened, err := tier.Open(tier.Options{Redis: client, Prefix: w.Prefix, RedisTimeout: time.Second})
		if err == nil {
			Expect(opened.Close(ctx)).To(Succeed())
		}
		return err
	}

	DescribeTable("is refused by name through", func(kind testenv.Kind, name string, build func(addrs []string) redis.UniversalClient) {
		client := build(SharedTopology(kind).Addrs)
		DeferCleanup(client.Close)
		Expect(tier.Open(tier.Options{Redis: client, Prefix: NewWorld(nil).Prefix, RedisTimeout: time.Second})).
			Error().To(MatchError(ContainSubstring(name)))
	},
		Entry("a Ring", Label("standalone"), testenv.Standalone, "Ring", func(addrs []string) redis.UniversalClient {
			return redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": addrs[0]}})
		}),
		Entry("a Cluster's ReadOnly", Label("cluster"), testenv.Cluster, "ReadOnly", func(addrs []string) redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, ReadOnly: true})
		}),
		Entry("a Cluster's RouteByLatency", Label("cluster"), testenv.Cluster, "RouteByLatency", func(addrs []string) redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, RouteByLatency: true})
		}),
		Entry("Sentinel's RouteRandomly", Label("sentinel"), testenv.Sentinel, "RouteRandomly", func(addrs []string) redis.UniversalClient {
			return redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: testenv.MasterName, SentinelAddrs: addrs, RouteRandomly: true})
		}),
		Entry("Sentinel's ReplicaOnly", Label("sentinel"), testenv.Sentinel, "ReplicaOnly", func(addrs []string) redis.UniversalClient {
			return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: testenv.MasterName, SentinelAddrs: addrs, ReplicaOnly: true})
		}),
		Entry("ReplicaOnly on a FailoverClusterClient", Label("sentinel"), testenv.Sentinel, "replica", func(addrs []string) redis.UniversalClient {
			return redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: testenv.MasterName, SentinelAddrs: addrs, ReplicaOnly: true})
		}),
		Entry("any FailoverClusterClient", Label("sentinel"), testenv.Sentinel, "NewFailoverClient", func(addrs []string) redis.UniversalClient {
			return redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: testenv.MasterName, SentinelAddrs: addrs})
		}),
		Entry("slots assigned by hand", Label("standalone"), testenv.Standalone, "ClusterSlots", func(addrs []string) redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
				return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: addrs[0]}}}}, nil
			}})
		}),
		Entry("a plain client on a server in cluster mode", Label("cluster"), testenv.Cluster, "NewClusterClient", func(addrs []string) redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: addrs[0]})
		}),
	)

	It("is refused through a replica's address, though the client would retry for longer than RedisTimeout", Label("sentinel"), func() {
		client := redis.NewClient(&redis.Options{
			Addr: SharedTopology(testenv.Sentinel).Servers()[1].Addr, MinRetryBackoff: time.Minute, MaxRetryBackoff: time.Minute,
		})
		DeferCleanup(client.Close)
		Expect(tier.Open(tier.Options{Redis: client, Prefix: NewWorld(nil).Prefix, RedisTimeout: time.Second})).
			Error().To(MatchError(ContainSubstring("replica")))
	})

	It("takes the client's password, and fails on a wrong or missing one", Label("standalone"), func() {
		w := OwnWorld(testenv.Standalone, "--requirepass", "sesame")
		right := func(o *redis.UniversalOptions) { o.Password = "sesame" }
		expectShared(w, connect(w, right), connect(w, right))

		Expect(opening(w, func(o *redis.UniversalOptions) { o.Password = "barley" })).
			To(MatchError(And(ContainSubstring("WRONGPASS"), Not(ContainSubstring("barley")))))
		Expect(opening(w, func(*redis.UniversalOptions) {})).To(MatchError(ContainSubstring("NOAUTH")))
	})

	It("takes the client's TLS, and fails on a certificate that it does not trust", Label("standalone"), func() {
		w := OwnWorld(testenv.Standalone)
		addr, trusted := serveTLS(w.Redis.MasterOf(""))
		trusting := func(roots *x509.CertPool) clientSetting {
			return func(o *redis.UniversalOptions) { o.Addrs, o.TLSConfig = []string{addr}, &tls.Config{RootCAs: roots} }
		}
		expectShared(w, connect(w, trusting(trusted)), connect(w, trusting(trusted)))
		Expect(opening(w, trusting(x509.NewCertPool()))).To(MatchError(ContainSubstring("certificate")))
	})

	DescribeTable("by two applications disturbs neither", func(kind testenv.Kind, samePrefix bool) {
		ours, theirs := NewWorld(SharedTopology(kind)), NewWorld(SharedTopology(kind))
		theirDB := 0
		if theirs.Prefix = ours.Prefix + "2"; samePrefix {
			theirs.Prefix, theirDB = ours.Prefix, 1
		}
		inDB := func(db int) clientSetting { return func(o *redis.UniversalOptions) { o.DB = db } }
		other := connect(theirs, inDB(theirDB))
		other.AwaitHealthy()
		theirs.DB.Set("ann", 7777)
		Expect(other.Get(ctx, "ann")).To(Equal(7777))

		expectShared(ours, connect(ours, inDB(0)), connect(ours, inDB(0)))

		peer := connect(theirs, inDB(theirDB))
		peer.AwaitHealthy()
		Expect(peer.Delete(ctx, "bob")).To(Succeed()) // heard after anything that came before
		Eventually(other.Stats).Should(HaveField("InvalidationsHeard", BeEquivalentTo(1)))
		Expect(other.Get(ctx, "ann")).To(Equal(7777))
		Expect(peer.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 7777))
		Expect(theirs.DB.Loads()).To(Equal(1))
	},
		Entry("with their own prefixes, on standalone", Label("standalone"), testenv.Standalone, false),
		Entry("with their own prefixes, on sentinel", Label("sentinel"), testenv.Sentinel, false),
		Entry("with their own prefixes, on cluster", Label("cluster"), testenv.Cluster, false),
		Entry("with their own databases, on standalone", Label("standalone"), testenv.Standalone, true),
		Entry("with their own databases, on sentinel", Label("sentinel"), testenv.Sentinel, true),
	)

	Describe("under the manual's ACL", func() {
		// documented returns the words of the manual that the pattern's group matches.
		documented := func(pattern string) []string {
			GinkgoHelper()
			found := regexp.MustCompile(pattern).FindSubmatch(Must(os.ReadFile("../../docs/redis.md")))
			Expect(found).NotTo(BeNil(), "docs/redis.md has nothing like %s", pattern)
			return strings.Fields(strings.ReplaceAll(string(found[1]), `\|`, "|"))
		}
		command := func(words []string) (args []any) {
			for _, word := range words {
				args = append(args, word)
			}
			return args
		}
		refusals := func(server *redis.Client) (refused []string) {
			for _, entry := range Must(server.ACLLog(ctx, 100).Result()) {
				if !strings.HasPrefix(entry.Object, "client") { // go-redis's optional handshake
					refused = append(refused, entry.Object)
				}
			}
			return refused
		}
		login := func(o *redis.UniversalOptions) {
			o.Username, o.Password = "tiercache", "PASSWORD"
			o.SentinelUsername, o.SentinelPassword = "tiercache-sentinel", "PASSWORD"
		}

		useEveryFeature := func(w *World, a, b *Instance) {
			GinkgoHelper()
			expectShared(w, a, b)
			// After a run of misses b claims without reading, and the script fetches what a has stored.
			for _, id := range w.SignUp("newcomer", 10, 100) {
				Expect(b.Get(ctx, id)).To(Equal(100))
			}
			Expect(a.Set(ctx, "cy", 7)).To(Succeed())
			Expect(b.Get(ctx, "cy")).To(Equal(7))
			for _, extra := range []func(*WalletConfig){
				func(c *WalletConfig) { c.Name, c.Strong = "strong", true },
				func(c *WalletConfig) {
					c.Name, c.ReplicaLag, c.L1TTL = "lagging", 50*time.Millisecond, 50*time.Millisecond
				},
			} {
				all := func(c *WalletConfig) {
					c.LoadMany, c.KeepHot = w.DB.LoadMany, 1
					c.Filter = &tier.Filter[string]{Capacity: 100, Keys: OnlyKey("ann")}
				}
				here, there := w.Wallets(a.Server, all, extra), w.Wallets(b.Server, all, extra)
				Eventually(here.Stats).Should(HaveField("FilterReady", true))
				Expect(here.Warm(ctx, slices.Values([]string{"ann", "bob"}), nil)).To(Succeed())
				Expect(there.GetMany(ctx, []string{"ann", "made up"})).To(HaveLen(1))
				pin := Must(there.Pin(ctx, "ann"))
				Expect(here.Update(ctx, "ann", func(context.Context) error { w.DB.Set("ann", 99); return nil })).To(Succeed())
				Eventually(func() int { gold, _ := pin.Value(); return gold }).Should(Equal(99))
				Expect(here.Close(ctx)).To(Succeed())
				Expect(there.Close(ctx)).To(Succeed())
				w.DB.Set("ann", 100)
			}
		}

		for _, kind := range testenv.Kinds() {
			It("lets every feature work, and allows nothing that is not used, on "+string(kind), Label(string(kind)), func() {
				w := OwnWorld(kind)
				w.Prefix = "tier"
				rules, setting := documented(`(ACL SETUSER tiercache .*)`), login
				var sentinels []*redis.Client
				switch kind {
				case testenv.Standalone:
					rules = append(rules, documented("other than 0 \\| `(.*)`")...)
					setting = func(o *redis.UniversalOptions) { login(o); o.DB = 3 }
				case testenv.Cluster:
					rules = append(rules, documented("on every node \\| `(.*)`")...)
				case testenv.Sentinel:
					for _, addr := range w.Redis.Addrs {
						sentinel := redis.NewClient(&redis.Options{Addr: addr})
						DeferCleanup(sentinel.Close)
						Expect(sentinel.Do(ctx, command(documented(`(ACL SETUSER tiercache-sentinel .*)`))...).Err()).To(Succeed())
						sentinels = append(sentinels, sentinel)
					}
				}
				Expect(w.Redis.OnServers(command(rules)...)).To(Succeed())
				if kind == testenv.Cluster {
					Must(w.Redis.BeginMigration(w.Key("ann")))
				}
				Expect(w.Redis.OnServers("CONFIG", "RESETSTAT")).To(Succeed())

				a, b := connect(w, setting), connect(w, setting)
				useEveryFeature(w, a, b)
				calls := ServerCalls(w.Redis)
				for _, rule := range rules {
					name, allowed := strings.CutPrefix(rule, "+")
					allowed = allowed && name != "hvals"                        // the command's, whose own specs use this ACL
					if allowed && (kind != testenv.Cluster || name != "mget") { // which cannot span slots
						Expect(calls).To(HaveKey(name))
					}
				}

				if kind == testenv.Sentinel {
					Expect(w.Redis.Failover("")).To(Succeed())
					Eventually(func() (int64, error) {
						_ = a.Set(ctx, "cat", 1) // deferred while the roles change
						return w.Redis.MasterOf("").Client.Exists(ctx, w.Key("cat")).Result()
					}).Should(BeEquivalentTo(1))
				}
				for _, server := range w.Redis.Servers() {
					Expect(refusals(server.Client)).To(BeEmpty())
				}
				for _, sentinel := range sentinels {
					Expect(refusals(sentinel)).To(BeEmpty())
				}
			})
		}

		DescribeTable("fails to open without a permission, and names it", func(kind testenv.Kind, withdrawn, named string) {
			w := OwnWorld(kind)
			w.Prefix = "tier"
			rules := slices.Concat(documented(`(ACL SETUSER tiercache .*)`), documented("on every node \\| `(.*)`"), strings.Fields(withdrawn))
			Expect(w.Redis.OnServers(command(rules)...)).To(Succeed())
			Expect(opening(w, login)).To(MatchError(ContainSubstring(named)))
		},
			Entry("for its channels", Label("standalone"), testenv.Standalone, "resetchannels", "channel"),
			Entry("that the last release did without", Label("standalone"), testenv.Standalone,
				"-hdel -hgetall -xadd -xrange -xrevrange -info", "&tier:* +hdel +hgetall +xadd +xrange +xrevrange"),
			Entry("that only a write needs", Label("standalone"), testenv.Standalone, "-del", "del"),
			Entry("that only a write needs, on a Cluster", Label("cluster"), testenv.Cluster, "-del", "del"),
		)
	})
})

// serveTLS gives a server a TLS port, and returns its address and the roots that trust it.
func serveTLS(server *testenv.Server) (addr string, roots *x509.CertPool) {
	GinkgoHelper()
	public, private, err := ed25519.GenerateKey(nil)
	Expect(err).NotTo(HaveOccurred())
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: Must(x509.CreateCertificate(rand.Reader, template, template, public, private))})
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: Must(x509.MarshalPKCS8PrivateKey(private))})
	file := filepath.Join(GinkgoT().TempDir(), "server.pem")
	Expect(os.WriteFile(file, append(key, certificate...), 0o600)).To(Succeed())

	Eventually(func() error { // the port may be taken before Redis binds it
		free := Must(net.Listen("tcp", "127.0.0.1:0"))
		addr = free.Addr().String()
		Expect(free.Close()).To(Succeed())
		return server.Client.Do(ctx, "CONFIG", "SET", "tls-cert-file", file, "tls-key-file", file,
			"tls-auth-clients", "no", "tls-port", free.Addr().(*net.TCPAddr).Port).Err()
	}).Should(Succeed(), "this spec needs a server that was built with TLS")
	roots = x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	return addr, roots
}
