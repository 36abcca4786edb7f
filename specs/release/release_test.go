// Today's code beside the last release, on one Redis.
package release_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/types"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

const release = "ed130a6"

var ctx = context.Background()

func TestMain(m *testing.M) { Main(m) }

func TestRelease(t *testing.T) { RunInVirtualTime(t, "A mixed fleet") }

// buildReleased builds testdata/instance in the release's tree. With -trimpath, Go caches the work.
func buildReleased() string {
	GinkgoHelper()
	tree := GinkgoT().TempDir()
	build := exec.Command("bash", "-c", `set -eo pipefail
		git -C ../.. archive "$1" | tar -x -C "$2"
		cp -R testdata/instance "$2"
		go build -C "$2" -trimpath -buildvcs=false -o server ./instance`, "build", release, tree)
	output, err := build.CombinedOutput()
	Expect(err).NotTo(HaveOccurred(), "building the release needs the repository's history: %s", output)
	return filepath.Join(tree, "server")
}

// released is a running instance of the release.
type released struct {
	in  io.Writer
	out *bufio.Scanner
}

func (r released) ask(line string) string {
	GinkgoHelper()
	fmt.Fprintln(r.in, line)
	Expect(r.out.Scan()).To(BeTrue())
	return r.out.Text()
}

var _ = Describe("A fleet with an instance of the release", Ordered, RealOnly, Label("standalone"), func() {
	var (
		program, database string
		w                 *World
		old               released
		stopOld           func()
		oldLog            *gbytes.Buffer
		wallets, bank     *Instance
	)
	pay := func(gold int) {
		GinkgoHelper()
		row := filepath.Join(database, "ann")
		Expect(os.WriteFile(row+".new", []byte(strconv.Itoa(gold)), 0o600)).To(Succeed())
		Expect(os.Rename(row+".new", row)).To(Succeed())
		w.DB.Set("ann", gold)
	}
	oldGold := func(cache string) func() string { return func() string { return old.ask("get " + cache + " ann") } }
	having := func(gold int) types.GomegaMatcher { return MatchRegexp(`^%d \w+ <nil>$`, gold) }

	BeforeAll(func() { program = buildReleased() })
	BeforeEach(func() {
		w, database = OwnWorld(testenv.Standalone), GinkgoT().TempDir()
		pay(100)
		cmd := exec.Command(program, w.Redis.Addrs[0], w.Prefix, database)
		oldLog = gbytes.NewBuffer()
		cmd.Stderr = io.MultiWriter(oldLog, GinkgoWriter)
		old = released{Must(cmd.StdinPipe()), bufio.NewScanner(Must(cmd.StdoutPipe()))}
		process := Must(testenv.Spawn(cmd))
		stopOld = process.Kill
		DeferCleanup(stopOld)
		Eventually(old.ask).WithArguments("healthy").Should(Equal("true"))
		wallets = w.Start(TaggedByID)
		bank = w.Start(TaggedByID, func(c *WalletConfig) { c.Name, c.Strong = "bank", true })
	})

	It("shares entries, and follows every kind of write both ways", func() {
		Expect(oldGold("wallet")()).To(Equal("100 loader <nil>"))
		Expect(wallets.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 100))
		gold := 100
		for _, write := range []string{"delete", "set", "clear", "untag"} {
			gold++
			pay(gold)
			Expect(old.ask(write + " wallet ann")).To(Equal("<nil>"))
			Eventually(wallets.Gold("ann")).Should(Equal(gold), write)
			Expect(oldGold("wallet")()).To(BeElementOf(fmt.Sprint(gold, " L2 <nil>"), fmt.Sprint(gold, " L1 <nil>")))
		}
		for _, write := range EveryWalletWrite {
			gold++
			pay(gold)
			Expect(write.Do(wallets, "ann", gold)).To(Succeed())
			Eventually(oldGold("wallet")).Should(having(gold), write.Name)
		}
	})

	It("shares locks, and keeps strong reads strong", func() {
		Expect(bank.Get(ctx, "ann")).To(Equal(100))
		Expect(old.ask("update bank ann")).To(Equal("locked"))
		var committed atomic.Bool
		updated := Async(func() (bool, error) {
			var after bool
			err := bank.Client.Update(ctx, func(context.Context) error { after = committed.Load(); return nil }, bank.Keys("bob", "ann"))
			return after, err
		})
		Consistently(updated).ShouldNot(Receive())
		pay(50)
		committed.Store(true)
		Expect(old.ask("commit")).To(Equal("<nil>"))
		Expect(bank.Get(ctx, "ann")).To(Equal(50))
		Eventually(updated).Should(Receive(Equal(OK(true))))

		for gold := range 5 {
			Expect(bank.Update(ctx, "ann", func(context.Context) error { pay(gold); return nil })).To(Succeed())
			Expect(oldGold("bank")()).To(having(gold))
		}
	})

	DescribeTable("makes up for a Delete that a rollback has lost", func(write func(), writerReads func() bool) {
		Expect(wallets.Get(ctx, "ann")).To(Equal(100))
		Expect(oldGold("wallet")()).To(having(100))
		master := w.Redis.MasterOf(w.Key("ann"))
		saved := Must(master.Snapshot())
		pay(50)
		write()
		Eventually(wallets.Gold("ann")).Should(Equal(50))
		Eventually(oldGold("wallet")).Should(having(50))

		Expect(master.RestartFrom(saved)).To(Succeed())
		Eventually(func() bool {
			Expect(writerReads()).To(BeTrue())
			return strings.Count(string(oldLog.Contents()), " lost ")+wallets.TimesLogged(" lost ")+bank.TimesLogged(" lost ") > 0 && wallets.Client.Stats().BusUp && old.ask("healthy") == "true"
		}).Should(BeTrue())
		Eventually(wallets.Gold("ann")).Should(Equal(50))
		Eventually(oldGold("wallet")).Should(having(50))
		Expect(w.Start(TaggedByID).Get(ctx, "ann")).To(Equal(50))
	},
		Entry("of the release", func() { Expect(old.ask("delete wallet ann")).To(Equal("<nil>")) },
			func() bool { return strings.HasPrefix(oldGold("wallet")(), "50 ") }),
		Entry("of today's code", func() { Expect(wallets.Delete(ctx, "ann")).To(Succeed()) },
			func() bool { return Must(wallets.Get(ctx, "ann")) == 50 }),
	)

	It("leaves the release its counts of writes for as long as it runs, and then lets them expire", func() {
		history := func() (time.Duration, error) {
			Expect(w.Open().Client.Close(ctx)).To(Succeed()) // an instance looks when it starts, and then every 10 s
			return w.Redis.Client.TTL(ctx, w.Prefix+":#history").Result()
		}
		Expect(old.ask("delete wallet ann")).To(Equal("<nil>"))
		Expect(history()).To(Or(BeEquivalentTo(-1), BeNumerically(">", 24*time.Hour)))
		Expect(oldLog.Contents()).To(BeEmpty())
		stopOld()
		Eventually(history).Should(BeNumerically("~", time.Hour, time.Minute))
	})

	It("shares sessions, also those with a time in another zone", func() {
		sessions := unloadable[session](wallets.Server, "session", nil)
		Expect(old.ask("login session ann")).To(Equal("<nil>"))
		Expect(sessions.Get(ctx, "ann")).To(HaveField("Player", int64(7)))
		since := time.Date(2026, 1, 1, 0, 0, 0, 0, time.FixedZone("", 9*60*60))
		Expect(sessions.Set(ctx, "ann", session{Player: 8, Since: since})).To(Succeed())
		Eventually(old.ask).WithArguments("who session ann").Should(Equal(fmt.Sprint(8, since.Unix(), nil)))
		Expect(sessions.Delete(ctx, "ann")).To(Succeed())
		Eventually(old.ask).WithArguments("who session ann").Should(HaveSuffix("not found"))
	})

	It("goes through a deploy of two newer shapes, and a bypass", func() {
		version := func(n int) *Instance { return w.Start(func(c *WalletConfig) { c.Version = n }) }
		bothShapes := func() {
			Must(version(1).Get(ctx, "ann"))
			Must(version(2).Get(ctx, "ann"))
		}
		bothShapes()
		pay(50)
		Expect(old.ask("delete wallet ann")).To(Equal("<nil>"))
		Expect(version(1).Get(ctx, "ann")).To(Equal(50))
		Expect(version(2).Get(ctx, "ann")).To(Equal(50))
		Expect(oldGold("wallet")()).To(Equal("50 loader <nil>"))

		pay(25)
		Expect(wallets.Bypass(ctx, time.Minute)).To(Succeed())
		Eventually(oldGold("wallet")).Should(Equal("25 loader <nil>"))
		Expect(old.ask("healthy")).To(Equal("true"))
	})
})
