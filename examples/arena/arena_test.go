package main

import (
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// The test binary doubles as the demo, which so runs under the race detector.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_ARENA") != "" {
		main()
		return
	}
	m.Run()
}

func TestArena(t *testing.T) { RunSuite(t, "arena") }

var ctx = context.Background()

func arena(args ...string) *gexec.Session {
	GinkgoHelper()
	cmd, tmp := exec.Command(os.Args[0], args...), GinkgoT().TempDir()
	cmd.Env = append(os.Environ(), "RUN_ARENA=1", "TMPDIR="+tmp)
	session, err := gexec.Start(cmd, GinkgoWriter, GinkgoWriter)
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(func() {
		session.Kill().Wait()
		Expect(os.ReadDir(tmp)).To(BeEmpty())
	})
	return session
}

func expectEveryScene(demo *gexec.Session) {
	GinkgoHelper()
	Eventually(demo).Should(gexec.Exit(0))
	for _, scene := range []string{
		`Login stampede.*\n +requests +600\n.*\n +database queries +1\n +latency +median \d`,
		`Hot key expiring.*\n.*\n.*\(\d+ stale\)\n(.*\n){3} +waited for a load 0 `,
		`Level-up.*\n(.*\n){4} +new level +on every server \d`,
		`Made-up ids.*\n +requests +300\n.*filter (29\d|300)\n +database queries +\d\n`,
		`Wallet.*\n +requests +225\n +answered by +L1 \d`,
		`Trade.*\n(.*\n){4} +trades +18, `,
		`Checkout.*\n(.*\n){4} +rolled back +the transaction read 400 gold; every server showed 1000, .*\n +committed .* and 100 straight after`,
		`Guild page.*\n(.*\n){4} +new page .*rows read again: 1 of 6\n`,
		`Forgotten Delete.*\n(.*\n){4} +mismatches +1, .*\n +repaired `,
		`Redis outage.*\n(.*\n){4} +without Redis +120 requests answered, [1-9].*\n +deferred +1 .*\n +recovery `,
		`Every answer was checked`,
	} {
		Expect(demo.Out).To(gbytes.Say(scene))
	}
	Expect(demo.Err).To(gbytes.Say(`differs from the database.* key=12 .*Level`))
}

var _ = Describe("the demo", func() {
	It("plays every scene on the embedded Redis", func() {
		expectEveryScene(arena())
	})

	It("fails when a server gives a wrong answer", func() {
		s := &stage{out: GinkgoWriter, log: GinkgoWriter}
		DeferCleanup(s.close)
		Expect(s.open(ctx, "")).To(Succeed())
		Expect(s.servers[0].players.Set(ctx, streamer, Player{Name: "impostor"})).To(Succeed())
		Expect(s.play(ctx)).To(MatchError(MatchRegexp(`^Login stampede: wrong answer: server \d gave .*impostor`)))
	})

	DescribeTable("refuses bad arguments, with the remedy and without the password",
		func(code int, message string, args ...string) {
			demo := arena(args...)
			Eventually(demo).Should(gexec.Exit(code))
			Expect(string(demo.Err.Contents())).To(And(ContainSubstring(message), Not(ContainSubstring("hunter2"))))
		},
		Entry("a URL that does not parse", 1, "write redis://", "--redis", "redis://:hunter2@[oops"),
		Entry("a stray argument", 2, "usage:", "serve"),
	)

	Context("on the user's Redis", func() {
		var (
			server *testenv.Server
			url    string
		)
		BeforeEach(func() {
			var err error
			server, err = testenv.StartRedis()
			Expect(err).NotTo(HaveOccurred())
			DeferCleanup(server.Stop)
			Expect(server.Client.Do(ctx, "ACL", "SETUSER", "demo", "on", ">hunter2", "~*", "&*", "+@all").Err()).To(Succeed())
			Expect(server.Client.Set(ctx, "arena-theirs:player:7", "kept", 0).Err()).To(Succeed())
			url = "redis://demo:hunter2@" + server.Addr
		})
		keys := func() ([]string, error) { return server.Client.Keys(ctx, "*").Result() }

		It("plays every scene, and leaves the server as it was", func() {
			Expect(server.Client.ConfigResetStat(ctx).Err()).To(Succeed())
			expectEveryScene(arena("--redis", url))
			Expect(server.Client.Info(ctx, "commandstats").Result()).To(And(
				ContainSubstring("cmdstat_mget"),
				Not(MatchRegexp(`cmdstat_(flush|keys|debug|shutdown|config\|set|script\|flush|client\|(kill|pause))`)),
			))
			Expect(keys()).To(ConsistOf("arena-theirs:player:7"))
		})

		It("removes its keys when interrupted, and never prints the password", func() {
			demo := arena("--serve", "--redis", url)
			Eventually(demo).Should(gbytes.Say(`--redis "\$REDIS_URL" --prefix arena-\w+ watch`))
			Expect(keys()).To(ContainElement(ContainSubstring("#filter")))
			Eventually(demo.Interrupt()).Should(gexec.Exit(0))
			Expect(keys()).To(ConsistOf("arena-theirs:player:7"))
			Expect(string(demo.Out.Contents()) + string(demo.Err.Contents())).NotTo(ContainSubstring("hunter2"))
		})

		It("says why it cannot connect", func() {
			demo := arena("--redis", "redis://demo:wrong@"+server.Addr)
			Eventually(demo).Should(gexec.Exit(1))
			Expect(demo.Err).To(gbytes.Say("WRONGPASS.*leave out --redis"))
		})
	})

	Context("with --serve", Ordered, func() {
		var (
			demo       *gexec.Session
			text, base string
		)
		BeforeAll(func() {
			demo = arena("--serve")
			Eventually(demo).Should(gbytes.Say(`watch\n`))
			text = string(demo.Out.Contents())
			base = regexp.MustCompile(`http://\S+`).FindString(text)
		})
		call := func(method, path string) string {
			GinkgoHelper()
			request, err := http.NewRequest(method, base+path, nil)
			Expect(err).NotTo(HaveOccurred())
			response, err := http.DefaultClient.Do(request)
			Expect(err).NotTo(HaveOccurred())
			defer func() { _ = response.Body.Close() }()
			body, err := io.ReadAll(response.Body)
			Expect(err).NotTo(HaveOccurred())
			return response.Status[:4] + string(body)
		}

		It("listens on loopback", func() {
			Expect(base).To(HavePrefix("http://127.0.0.1:"))
		})

		It("shows a write to one server on the others", func() {
			Expect(call("GET", "/1/players/20")).To(ContainSubstring(`"Level":21},"source":"loader"`))
			Expect(call("GET", "/2/players/20")).To(ContainSubstring(`"Level":21},"source":"L2"`))
			Expect(call("POST", "/1/players/20/level-up")).To(ContainSubstring(`"Level":22`))
			Eventually(call).WithArguments("GET", "/2/players/20").Should(ContainSubstring(`"Level":22`))

			Expect(call("GET", "/3/wallets/20")).To(HavePrefix(`200 {"value":1000,`))
			Expect(call("POST", "/2/wallets/20/spend/1000")).To(HavePrefix(`200 {"value":0,`))
			Expect(call("GET", "/3/wallets/20")).To(HavePrefix(`200 {"value":0,`))
		})

		It("moves gold between two wallets, or leaves both alone", func() {
			Expect(call("GET", "/3/wallets/31")).To(HavePrefix(`200 {"value":1000,`))
			Expect(call("POST", "/1/wallets/30/pay/31/600")).To(HavePrefix(`200 {"value":400,`))
			Expect(call("POST", "/1/wallets/30/pay/31/600")).To(HavePrefix("409 "))
			Expect(call("POST", "/1/wallets/30/pay/999999/1")).To(HavePrefix("404 "))
			Expect(call("POST", "/2/wallets/30/pay/30/5")).To(HavePrefix(`200 {"value":400,`))
			Expect(call("GET", "/3/wallets/31")).To(HavePrefix(`200 {"value":1600,`))
		})

		It("explains a refusal", func() {
			Expect(call("GET", "/1/guilds/9999")).To(HavePrefix("404 "))
			Expect(call("POST", "/1/wallets/21/spend/1001")).To(HavePrefix(`409 {"error":"not enough gold"`))
			Expect(call("POST", "/1/wallets/21/spend/-5")).To(MatchRegexp(`^400 .*above 0`))
			Expect(call("GET", "/1/players/ann")).To(MatchRegexp(`^400 .*whole number`))
			Expect(call("GET", "/3/players/999999")).To(MatchRegexp(`^404 .*"source":"filter"`))
		})

		It("has each server's metrics", func() {
			Expect(call("GET", "/metrics")).To(And(
				ContainSubstring(`tiercache_reads_total{cache="player",server="3",source="filter"} 1`),
				ContainSubstring(`tiercache_reads_total{cache="player",server="1",source="filter"} 0`),
			))
		})

		It("answers every curl command that it prints", func() {
			commands := regexp.MustCompile(`curl (?:-X (\w+) )?http://[^/]+(\S+)`).FindAllStringSubmatch(text, -1)
			Expect(commands).NotTo(BeEmpty())
			for _, command := range commands {
				Expect(call(command[1], command[2])).To(HavePrefix("200 "), command[0])
			}
		})

		It("runs the tiercache commands that it prints", func() {
			binary, err := gexec.Build("../../cmd/tiercache", "-race") // as the packages already compiled are
			Expect(err).NotTo(HaveOccurred())
			DeferCleanup(gexec.CleanupBuildArtifacts)
			paste := func(subcommand string) *gexec.Session {
				GinkgoHelper()
				line := regexp.MustCompile(`go run ./cmd/tiercache( .* ` + subcommand + `\b.*)`).FindStringSubmatch(text)
				Expect(line).NotTo(BeEmpty())
				session, err := gexec.Start(exec.Command("sh", "-c", `exec "$0"`+line[1], binary), GinkgoWriter, GinkgoWriter)
				Expect(err).NotTo(HaveOccurred())
				DeferCleanup(func() { session.Kill().Wait() })
				return session
			}

			Expect(call("GET", "/1/players/7")).To(HavePrefix("200 "))
			inspect := paste("inspect")
			Eventually(inspect).Should(gexec.Exit(0))
			Expect(inspect).To(gbytes.Say("player-7"))
			watch := paste("watch")
			Eventually(watch).Should(gbytes.Say("listening"))
			Eventually(paste("delete")).Should(gexec.Exit(0))
			Eventually(watch).Should(gbytes.Say("player +7"))
			Eventually(call).WithArguments("GET", "/1/players/7").Should(ContainSubstring(`"source":"loader"`))
			Eventually(paste("clear")).Should(gexec.Exit(0))
			Eventually(paste("bypass")).Should(gexec.Exit(0))
			Eventually(paste("caches")).Should(gbytes.Say(`player .* bypassed for`))
			Eventually(paste("doctor")).Should(gexec.Exit(0))
		})

		It("ends cleanly on Ctrl-C", func() {
			Eventually(demo.Interrupt()).Should(gexec.Exit(0))
		})
	})
})
