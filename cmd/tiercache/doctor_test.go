package main

import (
	"context"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// doctor returns the last verdict of each check.
func (w *world) doctor(code int, args ...string) map[string]verdict {
	GinkgoHelper()
	result := w.run(append(args, "doctor", "--json")...)
	Expect(result).To(HaveField("Code", code))
	verdicts := map[string]verdict{}
	for _, f := range decode[diagnosis](result.Out).Findings {
		verdicts[f.Check] = f.verdict
	}
	return verdicts
}

// documented returns the words of a page of the manual that the pattern's group matches.
func documented(page, pattern string) []string {
	GinkgoHelper()
	found := regexp.MustCompile(pattern).FindSubmatch(Must(os.ReadFile("../../docs/" + page)))
	Expect(found).NotTo(BeNil(), "%s has nothing like %s", page, pattern)
	return strings.Fields(strings.ReplaceAll(string(found[1]), `\|`, "|"))
}

// manualRules is the manual's ACL, for this world's prefix and topology.
func (w *world) manualRules() []string {
	GinkgoHelper()
	rules := documented("redis.md", `ACL SETUSER tiercache on >PASSWORD (.*)`)
	if w.redis.Kind == testenv.Cluster {
		rules = append(rules, documented("redis.md", "on every node \\| `(.*)`")...)
	}
	return strings.Fields(strings.ReplaceAll(strings.Join(rules, " "), "tier:", w.prefix+":"))
}

func says(check, status, phrase string) OmegaMatcher {
	return HaveKeyWithValue(check, And(HaveField("Status", status), HaveField("Detail", ContainSubstring(phrase))))
}

var _ = Describe("doctor", func() {
	onEachTopology(func(w *world) {
		It("checks every master, and leaves nothing behind", func() {
			result := w.run("doctor")
			Expect(result).To(HaveField("Code", 0))
			Expect(result.Out).To(MatchRegexp(`warn +maxmemory +no limit.*\n +-> set maxmemory`))
			Expect(result.Out).To(MatchRegexp(`ok +pub/sub `))
			Expect(result.Out).To(MatchRegexp(string(w.redis.Kind) + `: 0 failed, \d+ warnings, 0 unchecked\n$`))
			if w.redis.Kind == testenv.Cluster {
				for _, master := range w.redis.Masters() {
					Expect(result.Out).To(MatchRegexp(`permissions .*` + master.Addr))
				}
			}
			Expect(w.storedKeys()).To(BeEmpty())
		})

		It("advises permissions with which the caches and the command work", func() {
			w.asUser("+cluster|shards")
			found := w.doctor(exitNo)
			Expect(found).To(And(says("permissions", "fail", "scripts are refused"), says("pub/sub", "fail", "NOPERM")))
			_, rules, _ := strings.Cut(found["permissions"].Advice, "SETUSER NAME ")
			w.asUser(strings.Fields(rules)...)

			server := w.instance(func(o *redis.UniversalOptions) { o.Username, o.Password = w.prefix, "pw" })
			players := cacheOf(w, server.Client, "player", func(c *playerConfig) {
				c.Filter = &tier.Filter[int64]{Capacity: 1000, Keys: func(context.Context) iter.Seq2[int64, error] {
					return func(yield func(int64, error) bool) { yield(7, nil) }
				}}
			})
			Eventually(players.Stats).Should(HaveField("FilterReady", true))
			Expect(players.Update(ctx, 7, func(context.Context) error { return nil })).To(Succeed())
			Expect(server.DeleteTags(ctx, "all")).To(Succeed())
			fill(players, 7)
			Expect(w.inspect(0).State).To(Equal("fresh"))
			Expect(w.doctor(0)).To(And(says("permissions", "ok", ""), says("log", "warn", "INFO is not allowed")))
			for _, master := range w.redis.Masters() {
				for _, refusal := range Must(master.Client.ACLLog(ctx, 128).Result()) {
					if refusal.Username == w.prefix {
						Expect(refusal.Context).NotTo(Equal("lua"), refusal.Object)
					}
				}
			}
		})
	})

	onEachTopology(func(w *world) {
		It("passes the manual's ACL, under which every command works", func() {
			w.asUser(w.manualRules()...)
			server := w.instance(func(o *redis.UniversalOptions) { o.Username, o.Password = w.prefix, "pw" })
			fill(cacheOf[int64](w, server.Client, "player", func(c *playerConfig) { c.Strong = true }), 7)
			Expect(w.doctor(0)).To(And(says("permissions", "ok", ""), says("caches", "ok", "player"), says("log", "ok", "term 1"), says("members", "ok", "1 instance"),
				Not(says("round trip", "unchecked", ""))))
			w.watch("player")
			for _, command := range []string{"caches", "inspect player 7", "delete player 7", "delete --tag all", "clear player", "bypass player --for 1m", "bypass player --off"} {
				Expect(w.run(strings.Fields(command)...)).To(And(HaveField("Code", 0), HaveField("Err", "")), command)
			}

			w.asUser(append(w.manualRules(), documented("redis.md", "settings, it also needs `(.*?)`")...)...)
			Expect(w.doctor(0)).To(HaveEach(HaveField("Status", Not(Equal("unchecked")))))
		})
	})

	Context("with a restricted user", func() {
		w := on(testenv.Standalone)

		It("names the commands, and the keys, that would be refused", func() {
			w.asUser("~*", "&*", "+@all", "-setbit", "-zcount")
			Expect(w.doctor(exitNo)).To(says("permissions", "fail", ": SETBIT ZCOUNT"))
			w.asUser("~"+w.prefix+":#*", "&*", "+@all")
			Expect(w.doctor(exitNo)).To(says("permissions", "fail", "MGET"))
		})

		It("knows every command in the library's scripts", func() {
			store := Must(l2.New(l2.Config{Redis: w.redis.Client}))
			var used []string
			for _, file := range Must(filepath.Glob("../../l2/lua/*.lua")) {
				for _, call := range regexp.MustCompile(`redis\.p?call\('(\w+)'`).FindAllStringSubmatch(string(Must(os.ReadFile(file))), -1) {
					used = append(used, strings.ToLower(call[1]))
				}
			}
			const optional = "info"
			Expect(used).To(And(Not(BeEmpty()), HaveEach(BeElementOf(append((&connection{store: store}).needs(nil).Names(), optional)))))
		})

		It("says what it could not check without CONFIG, and takes the rest from INFO", func() {
			w.asUser("~*", "&*", "+@all", "-config")
			Expect(w.doctor(0)).To(And(
				says("persistence", "unchecked", "NOPERM"), says("buffers", "unchecked", "client-output-buffer-limit"),
				says("expiry", "unchecked", "active-expire-effort"), says("maxmemory", "warn", "no limit"), says("eviction", "warn", "noeviction"),
			))
		})
	})

	It("has nothing to change on a server that is set up well", func() {
		w := ownWorld("--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru")
		w.players()
		found := w.doctor(0)
		Expect(found).To(And(HaveLen(14), says("caches", "ok", "player, under the prefix "+w.prefix), says("members", "ok", "1 instance"), HaveKey("round trip")))
		delete(found, "round trip") // it depends on the machine's load
		Expect(found).To(HaveEach(HaveField("Status", "ok")))
	})

	DescribeTable("judges the server's settings", func(check, status, phrase string, args ...string) {
		code := 0
		if status == "fail" {
			code = exitNo
		}
		Expect(ownWorld(args...).doctor(code)).To(says(check, status, phrase))
	},
		Entry("full", "maxmemory", "fail", "is full", "--maxmemory", "1"),
		Entry("evicting leases first", "eviction", "warn", "leases", "--maxmemory-policy", "volatile-ttl"),
		Entry("evicting at random", "eviction", "warn", "as readily as cold", "--maxmemory-policy", "allkeys-random"),
		Entry("INFO renamed, for eviction", "eviction", "unchecked", "maxmemory_policy", "--rename-command", "INFO", "hidden"),
		Entry("INFO renamed, for memory", "maxmemory", "unchecked", "used_memory", "--rename-command", "INFO", "hidden"),
		Entry("INFO renamed, for replicas", "replication", "unchecked", "connected_slaves", "--rename-command", "INFO", "hidden"),
		Entry("slow expiry", "expiry", "warn", "hz 2", "--hz", "2"),
		Entry("snapshots", "persistence", "warn", "brings back entries invalidated", "--save", "60", "1"),
		Entry("AOF each second", "persistence", "warn", "everysec", "--appendonly", "yes"),
		Entry("AOF on each write", "persistence", "ok", "every invalidation", "--appendonly", "yes", "--appendfsync", "always"),
		Entry("too few replicas", "replication", "fail", "min-replicas-to-write", "--min-replicas-to-write", "1"),
		Entry("small buffers", "buffers", "warn", "hard 1.0 MiB", "--client-output-buffer-limit", "pubsub", "1mb", "0", "0"),
		Entry("endless buffers", "buffers", "warn", "no pub/sub limit", "--client-output-buffer-limit", "pubsub", "0", "0", "0"),
		Entry("CONFIG renamed", "persistence", "unchecked", "unknown command", "--rename-command", "CONFIG", "hidden"),
		Entry("a needed command renamed", "permissions", "fail", "GETBIT", "--rename-command", "GETBIT", "hidden"),
	)

	Context("on a server in cluster mode", func() {
		w := on(testenv.Cluster)

		It("takes CLUSTER SLOTS for CLUSTER SHARDS, as go-redis does", func() {
			w.asUser(append(w.manualRules(), "-cluster|shards", "+cluster|slots")...)
			Expect(w.doctor(0)).To(says("permissions", "ok", ""))
		})

		It("misses the permission for the logs by which instances notice lost writes", func() {
			rules := []string{"&*", "+@all"}
			for _, key := range []string{"cache:*", "#filter:*", "#control", "#roster", "#caches", "#members:*", "#history"} {
				rules = append(rules, "~"+w.prefix+":"+key)
			}
			w.asUser(rules...)
			Expect(w.doctor(exitNo)).To(says("permissions", "fail", "XADD XRANGE XREVRANGE"))
		})

		It("names the client to use, unless the URL is that of a Cluster already", func() {
			found := w.doctor(0)
			Expect(found).To(says("client", "warn", "cluster mode"))
			Expect(found["client"].Advice).To(ContainSubstring("redis.NewClusterClient"))
			Expect(w.doctor(0, "--redis", w.url+"?addr="+w.redis.Addrs[1])).NotTo(HaveKey("client"))
		})
	})

	Context("pointed at the wrong server of a Sentinel deployment", func() {
		w := on(testenv.Sentinel)

		It("says that it is a replica, or a sentinel", func() {
			Expect(w.doctor(exitNo, "--redis", "redis://"+w.redis.Servers()[1].Addr)).To(says("replication", "fail", "is a replica"))
			Expect(w.run("doctor", "--redis", "redis://"+w.redis.Addrs[0])).To(failsWith(exitUsage, "master_name"))
		})
	})
})
