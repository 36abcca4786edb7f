package transactions_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// promised is how long an old value may outlast a write that did not end well, and slack is for a busy machine.
const promised, slack = 5 * time.Second, 4 * time.Second

// expectInTime has both instances serve wallet 1's gold within the promised time from now.
func (w *world) expectInTime(gold int) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		g.Expect(w.a.wallets.Get(outside, 1)).To(Equal(gold))
		g.Expect(w.b.wallets.Get(outside, 1)).To(Equal(gold))
	}, promised+slack, 50*time.Millisecond).Should(Succeed(), w.Recipe)
}

// gate makes each COMMIT of a changed wallet wait for an advisory lock. Like a commit that is past recall, it
// outlives the cancel request that the driver sends on giving up. A sequence shows others that it has come.
const gate = `
	CREATE SEQUENCE cancels;
	CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		LOOP
			BEGIN
				PERFORM pg_advisory_xact_lock(TG_RELID::bigint);
				RETURN NULL;
			EXCEPTION WHEN query_canceled THEN
				PERFORM nextval('cancels');
			END;
		END LOOP;
	END $$;
	CREATE CONSTRAINT TRIGGER gate AFTER UPDATE ON wallets INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION gate()`

// Each of these stories waits for real seconds, so a spec tells all of its own at once, with every recipe.
var _ = Describe("A transaction that ends badly", func() {
	tell := func(stories ...func(recipe string)) {
		together(stories, func(story func(string)) { together(recipes, story) })
	}

	It("leaves the old value for 5 s at most after a late COMMIT, a killed process or a deadlock with a lock", func() {
		tell(lateCommit, killedAfter(0), rowAgainstLock)
	})

	if long {
		It("leaves the old value for 5 s at most when its process is killed after a minute", func() {
			tell(killedAfter(time.Minute))
		})
	}
})

// lateCommit gives up on a COMMIT, which lands after both instances have loaded the old value.
func lateCommit(recipe string) {
	w := newWorld(recipe, Patience)
	w.run(gate)
	closed := Must(w.admin.Begin(outside))
	defer func() { _ = closed.Rollback(outside) }()
	Must(closed.Exec(outside, "SELECT pg_advisory_xact_lock('wallets'::regclass::bigint)"))

	ctx, giveUp := context.WithCancel(outside)
	defer giveUp()
	result := start(func() error {
		return w.a.InTx(ctx, func(ctx context.Context) error { return w.a.Add(ctx, 1, -30) })
	})
	Eventually(w.blocked).Should(Equal(1), recipe)
	giveUp()
	Eventually(result).Should(Receive(MatchError(context.Canceled)), recipe)
	Eventually(w.number).WithArguments("SELECT is_called::int FROM cancels").Should(Equal(1), recipe)
	w.expectServed(1, 100)

	Expect(closed.Commit(outside)).To(Succeed())
	Eventually(w.committed).WithArguments(int64(1)).Should(Equal(70), recipe)
	w.expectInTime(70)
}

// rowAgainstLock holds a row and waits for a key, whose holder waits for that row. The error names the key.
func rowAgainstLock(recipe string) {
	w := newWorld(recipe, 500*time.Millisecond)
	var holder <-chan error
	ctx, cancel := context.WithTimeout(outside, Patience)
	defer cancel()
	err := w.a.InTx(ctx, func(ctx context.Context) error {
		Expect(w.a.Add(ctx, 1, -30)).To(Succeed())
		holder = start(func() error {
			return w.b.wallets.Update(outside, 1, func(ctx context.Context) error {
				return w.b.InTx(ctx, func(ctx context.Context) error { return w.b.Add(ctx, 1, 5) })
			})
		})
		Eventually(w.blocked).Should(Equal(1), recipe)
		return w.a.wallets.Update(ctx, 1, func(context.Context) error { return nil })
	})
	Expect(err).To(MatchError(And(ContainSubstring(`wallet "1"`), ContainSubstring("waiting for a row"))), recipe)
	Eventually(holder).Should(Receive(Succeed()), recipe)
	w.expectInTime(105)
}

// killedAfter kills a process between the commit of a transaction of that length and the end of its write.
func killedAfter(length time.Duration) func(recipe string) {
	return func(recipe string) {
		w := newWorld(recipe, Patience)
		w.expectServed(1, 100)
		child := startChild(w.settings)
		child.await("touched")
		for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(time.Second) {
			w.expectServed(1, 100)
		}
		w.expectServed(1, 100)
		child.commit()
		child.await("committed")
		child.Kill()
		w.expectInTime(70)
	}
}

// childEnv has the settings of a process that runs runChild in place of the specs.
const childEnv = "TRANSACTIONS_CHILD"

// runChild takes 30 from wallet 1, commits when told to, and never ends its write.
func runChild(t *testing.T, encoded string) {
	var s settings
	if err := json.Unmarshal([]byte(encoded), &s); err != nil {
		t.Fatal(err)
	}
	in, orders := openInstance(s), bufio.NewScanner(os.Stdin)
	t.Fatal(in.client.Update(outside, func(ctx context.Context) error {
		err := in.InTx(ctx, func(ctx context.Context) error {
			if err := in.Add(ctx, 1, -30); err != nil {
				return err
			}
			fmt.Println("touched")
			orders.Scan()
			return nil
		})
		if err == nil {
			fmt.Println("committed")
			orders.Scan()
		}
		return err
	}))
}

type child struct {
	*testenv.Process
	orders, output *os.File
	lines          *bufio.Reader
}

func startChild(s settings) *child {
	stdin, orders := pipe()
	output, stdout := pipe()
	cmd := exec.Command(Must(os.Executable()), "-test.run=^TestTransactions$")
	cmd.Env = append(os.Environ(), childEnv+"="+string(Must(json.Marshal(s))))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, GinkgoWriter
	c := &child{Process: Must(testenv.Spawn(cmd)), orders: orders, output: output, lines: bufio.NewReader(output)}
	DeferCleanup(c.Kill)
	return c
}

func pipe() (r, w *os.File) {
	r, w, err := os.Pipe()
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(r.Close)
	DeferCleanup(w.Close)
	return r, w
}

func (c *child) await(line string) {
	GinkgoHelper()
	Expect(c.output.SetReadDeadline(time.Now().Add(Patience))).To(Succeed())
	Expect(c.lines.ReadString('\n')).To(Equal(line + "\n"))
}

func (c *child) commit() { Must(c.orders.WriteString("commit\n")) }
