package strong_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A history of Get and Update under delays, cut links and a paused process", RealOnly, func() {
	// play runs three instances and a reading process through the faults. They all work on ann and
	// bob at random. Only the script touches cat, to read it where and when an old copy is likeliest.
	play := func(w *World, strong bool) []walletCall {
		h := &walletHistory{db: newFileWallets("ann", "bob", "cat")}
		var fleet [3]*Instance
		for n := range fleet {
			// Linearizability lasts while the lock does, so a command must fail before a lock can lapse.
			s := w.Open(func(o *tier.Options) { o.RedisTimeout = 500 * time.Millisecond })
			fleet[n] = &Instance{Cache: Must(tier.New(s.Client, h.db.config(strong))), Server: s}
		}
		a, b, c := fleet[0], fleet[1], fleet[2]
		reader := spawnReader(w, h.db, strong, "ann", "bob")
		Eventually(reader.history).ShouldNot(BeEmpty())
		if strong {
			w.AgeRoster()
		}

		var stops []func()
		for n, i := range slices.Concat(fleet[:], fleet[:]) {
			random := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), uint64(n)))
			stops = append(stops, Relentlessly(1, 5*time.Millisecond, func(context.Context) {
				if id := []string{"ann", "bob"}[random.IntN(2)]; random.IntN(8) == 0 {
					h.update(i, id)
				} else {
					h.get(i, id)
				}
			}))
		}
		traffic := func() {
			GinkgoHelper()
			Eventually(h.written.Load, 3*Patience).Should(BeNumerically(">", h.written.Load()+8))
		}
		cached := func(i *Instance) {
			GinkgoHelper()
			Eventually(func() tier.Source { return h.get(i, "cat") }).Should(Equal(tier.SourceL1))
		}
		write := func(id string) {
			GinkgoHelper()
			Eventually(func() bool { return h.update(a, id) }, 3*Patience).Should(BeTrue())
		}
		// The loss lasts until the writer has returned or has asked again, however slow the machine.
		loseMessages := func(i *Instance) {
			cached(i)
			missed, asked := i.MissWrites(), a.Link.Record(AskingForAcks)
			written := Async(func() (bool, error) { return h.update(a, "cat"), nil })
			Eventually(func() bool { return len(written) > 0 || len(asked.Commands()) > 5 }).Should(BeTrue())
			h.get(i, "cat")
			missed.Stop()
			Eventually(written).Should(Receive())
			h.get(i, "cat")
		}

		By("delaying links")
		b.Link.Delay(testenv.Subscriptions, 20*time.Millisecond)
		c.Link.Delay(testenv.All, 5*time.Millisecond)
		traffic()
		b.Link.Heal()
		c.Link.Heal()

		By("losing messages")
		loseMessages(b)
		loseMessages(c)

		By("cutting links")
		for _, which := range []testenv.Conns{testenv.Subscriptions, testenv.All} {
			cached(b)
			b.Link.Cut(which)
			write("cat")
			h.get(b, "cat")
			b.Link.Heal()
			b.AwaitHealthy()
			traffic()
		}

		By("pausing the process")
		Expect(reader.Pause()).To(Succeed())
		write("ann")
		write("bob")
		resumed := machineClock()
		Expect(reader.Resume()).To(Succeed())
		traffic()
		Eventually(func() int64 { return slices.MaxFunc(reader.history(), byBeginning).Began }).Should(BeNumerically(">", resumed))
		loseMessages(b)

		for _, stop := range stops {
			stop()
		}
		calls := append(h.calls, reader.history()...)
		AddReportEntry("history", fmt.Sprintf("%d calls, %d of them writes", len(calls), h.written.Load()), ReportEntryVisibilityFailureOrVerbose)
		return calls
	}

	OnEachTopology(func(w *World) {
		It("is linearizable with Strong", func() {
			Expect(checkLinearizable(play(w, true))).To(Equal(porcupine.Ok))
		})
	})

	OnTopology(testenv.Standalone, func(w *World) { // it shows that the check can fail
		It("is not without Strong", func() {
			calls := play(w, false)
			Expect(checkLinearizable(calls)).To(Equal(porcupine.Illegal))
			scripted := slices.DeleteFunc(calls, func(c walletCall) bool { return c.ID != "cat" })
			Expect(checkLinearizable(scripted)).To(Equal(porcupine.Illegal), "the script alone shows it, with no luck needed")
		})
	})
})

// walletCall is a Get that answered, or an Update whose write ran.
type walletCall struct {
	ID           string
	Began, Ended int64
	Saw          int
	Wrote        int // zero for a Get
	Source       tier.Source
}

func byBeginning(a, b walletCall) int { return int(a.Began - b.Began) }

// checkLinearizable takes each wallet for a register that Update reads and replaces in one step.
func checkLinearizable(calls []walletCall) porcupine.CheckResult {
	operations := make([]porcupine.Operation, len(calls))
	for n, c := range calls {
		operations[n] = porcupine.Operation{Input: c, Call: c.Began, Return: c.Ended}
	}
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Partition: func(all []porcupine.Operation) [][]porcupine.Operation {
			byWallet := map[string][]porcupine.Operation{}
			for _, op := range all {
				id := op.Input.(walletCall).ID
				byWallet[id] = append(byWallet[id], op)
			}
			return slices.Collect(maps.Values(byWallet))
		},
		Init: func() any { return 0 },
		Step: func(gold, input, _ any) (bool, any) {
			c := input.(walletCall)
			if c.Wrote == 0 {
				return c.Saw == gold, gold
			}
			return c.Saw == gold, c.Wrote
		},
	}, operations, time.Minute)
}

// machineClock is monotonic and, unlike Go's, the same in every process.
func machineClock() int64 {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		panic(err)
	}
	return now.Nano()
}

// walletHistory makes calls and records them.
type walletHistory struct {
	db      fileWallets
	written atomic.Int64 // each write stores its number, so that no two are alike

	mu    sync.Mutex
	calls []walletCall
}

func (h *walletHistory) record(c walletCall) {
	c.Ended = machineClock()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, c)
}

func (h *walletHistory) get(i *Instance, id string) tier.Source {
	began := machineClock()
	result := Must(i.Lookup(ctx, id))
	h.record(walletCall{ID: id, Began: began, Saw: result.Value, Source: result.Source})
	return result.Source
}

// update reports whether write ran, and holds Update's error to its meaning.
func (h *walletHistory) update(i *Instance, id string) (ran bool) {
	c := walletCall{ID: id, Began: machineClock()}
	err := i.Update(ctx, id, func(context.Context) error {
		Expect(ran).To(BeFalse(), "write ran twice")
		ran, c.Saw, c.Wrote = true, Must(h.db.load(ctx, id)), int(h.written.Add(1))
		time.Sleep(time.Millisecond)
		return h.db.store(id, c.Wrote)
	})
	if !ran {
		Expect(err).To(And(MatchError(tier.ErrUnavailable), Not(MatchError(tier.ErrDeferred))))
		return false
	}
	h.record(c)
	Expect(err).To(Or(Succeed(), MatchError(tier.ErrDeferred)))
	return true
}

// fileWallets is a database that processes can share: a directory with a file for each wallet.
type fileWallets string

func newFileWallets(ids ...string) fileWallets {
	GinkgoHelper()
	db := fileWallets(GinkgoT().TempDir())
	for _, id := range ids {
		Expect(db.store(id, 0)).To(Succeed())
	}
	return db
}

func (db fileWallets) load(_ context.Context, id string) (int, error) {
	text, err := os.ReadFile(filepath.Join(string(db), id))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}

func (db fileWallets) store(id string, gold int) error {
	path, text := filepath.Join(string(db), id), strconv.Itoa(gold)
	return errors.Join(os.WriteFile(path+text, []byte(text), 0o600), os.Rename(path+text, path))
}

func (db fileWallets) config(strong bool) WalletConfig {
	return WalletConfig{Name: "wallet", Load: db.load, L1TTL: time.Hour, L2TTL: 2 * time.Hour, LoadTimeout: time.Minute, Strong: strong}
}

const readerPlanVariable = "TIERCACHE_SPEC_READER"

type readerPlan struct {
	DB     fileWallets
	Strong bool
	IDs    []string
}

// endlessReader reads wallets in turn and prints each call. It never writes, because a writer that
// is paused loses its lock.
var endlessReader = DefineRole("endless reader", func(client *tier.Client) error {
	var plan readerPlan
	if err := json.Unmarshal([]byte(os.Getenv(readerPlanVariable)), &plan); err != nil {
		return err
	}
	wallets, err := tier.New(client, plan.DB.config(plan.Strong))
	if err != nil {
		return err
	}
	for out := json.NewEncoder(os.Stdout); ; time.Sleep(10 * time.Millisecond) {
		for _, id := range plan.IDs {
			began := machineClock()
			result, err := wallets.Lookup(ctx, id)
			if err == nil {
				err = out.Encode(walletCall{ID: id, Began: began, Ended: machineClock(), Saw: result.Value, Source: result.Source})
			}
			if err != nil {
				return err
			}
		}
	}
})

// readingProcess is a second process that plays endlessReader.
type readingProcess struct{ *Process }

func spawnReader(w *World, db fileWallets, strong bool, ids ...string) readingProcess {
	GinkgoHelper()
	return readingProcess{w.Spawn(endlessReader, readerPlanVariable+"="+string(Must(json.Marshal(readerPlan{db, strong, ids}))))}
}

// history is the calls that the process has printed in full.
func (p readingProcess) history() (calls []walletCall) {
	GinkgoHelper()
	for line := range bytes.Lines(p.Out.Contents()) {
		if bytes.HasSuffix(line, []byte("\n")) {
			var c walletCall
			Expect(json.Unmarshal(line, &c)).To(Succeed())
			calls = append(calls, c)
		}
	}
	return calls
}
