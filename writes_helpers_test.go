package tiercache_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

// What the specs of Update, Strong and ReplicaLag share.

var errRolledBack = errors.New("the transaction was rolled back")

func strongReads(cfg *walletConfig) { cfg.Strong = true }

func taggedByOwner(cfg *walletConfig) {
	cfg.Tags = func(id string, _ int) []string { return []string{"owner:" + id} }
}

// neighbour is another instance, or with LocalOnly the only one.
func (w *world) neighbour(of *instance, settings ...func(*walletConfig)) *instance {
	GinkgoHelper()
	if w.redis == nil {
		return of
	}
	return w.start(settings...)
}

// commit is a write for Update.
func (w *world) commit(id string, gold int) func(context.Context) error {
	return func(context.Context) error {
		w.db.set(id, gold)
		return nil
	}
}

// holdsInL1 reads a wallet until L1 answers.
func (i *instance) holdsInL1(id string, gold int) {
	GinkgoHelper()
	Eventually(func() (tier.Result[int], error) { return i.Lookup(ctx, id) }).
		Should(And(HaveField("Source", tier.SourceL1), HaveField("Value", gold)))
}

// writeLocked reports whether Redis has a writer's lock on a wallet.
func (w *world) writeLocked(id string) bool {
	GinkgoHelper()
	return must(w.redis.Client.GetRange(ctx, w.key(id), 1, 1).Result()) == "W"
}

// ageRoster spares a spec the lease for which a new roster holds up writes. That wait would also
// hide a write that waits for nobody.
func (w *world) ageRoster() {
	GinkgoHelper()
	Eventually(w.rosterPlaces).ShouldNot(BeEmpty())
	Expect(w.redis.Client.ZAdd(ctx, w.rosterKey(), redis.Z{Member: "born", Score: -1}).Err()).To(Succeed())
}

func (w *world) rosterKey() string { return w.prefix + ":#roster" }

// rosterPlaces is the members, each scored by the end of its lease in microseconds.
func (w *world) rosterPlaces() ([]redis.Z, error) {
	return w.redis.Client.ZRangeByScoreWithScores(ctx, w.rosterKey(), &redis.ZRangeBy{Min: "0", Max: "+inf"}).Result()
}

// askingForAcks matches the command by which a writer reads the roster and asks it to acknowledge.
func askingForAcks(c testenv.Command) bool {
	return c.Script == "roster" && strings.HasPrefix(c.Args[4], "summon")
}

// missWrites makes an instance miss every invalidation, while its echoes arrive and it suspects nothing.
func (s *server) missWrites() *testenv.MessageFilter {
	return s.link.DropMessages(func(_, payload string) bool {
		m, err := invalidation.Decode(payload)
		return err == nil && (m.Kind == invalidation.Keys || m.Kind == invalidation.Void)
	})
}

// keepsAsking waits until a write has been repeated to an instance that misses it.
func keepsAsking(missed *testenv.MessageFilter) {
	GinkgoHelper()
	Eventually(missed.Dropped).Should(BeNumerically(">", missed.Dropped()+3), "the writer should ask until it is answered")
}

// pendingUpdate is an Update on another goroutine, whose write lasts until the spec ends it.
type pendingUpdate struct {
	writing chan struct{} // closed when write begins
	ending  chan func() error
	done    chan error // a panic arrives as its value
}

func (i *instance) beginUpdate(id string) *pendingUpdate {
	u := &pendingUpdate{writing: make(chan struct{}), ending: make(chan func() error, 1), done: make(chan error, 1)}
	spec, cancel := context.WithCancel(ctx)
	DeferCleanup(cancel)
	go func() {
		var err error
		defer func() {
			if p, isError := recover().(error); isError {
				err = p
			}
			u.done <- err
		}()
		err = i.Update(spec, id, func(context.Context) error {
			close(u.writing)
			select {
			case end := <-u.ending:
				return end()
			case <-spec.Done():
				return spec.Err()
			}
		})
	}()
	return u
}

// enterUpdate returns once write is running.
func (i *instance) enterUpdate(id string) *pendingUpdate {
	GinkgoHelper()
	u := i.beginUpdate(id)
	Eventually(u.writing).Should(BeClosed())
	return u
}

// succeed lets write return nil, and expects the same of Update.
func (u *pendingUpdate) succeed() {
	GinkgoHelper()
	u.ending <- func() error { return nil }
	Eventually(u.done).Should(Receive(Succeed()))
}

// beginWrite makes a write on another goroutine.
func beginWrite(write func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- write() }()
	return done
}

// relentlessly repeats a call on several goroutines, until stop is called or the spec ends.
func relentlessly(goroutines int, pause time.Duration, call func(context.Context)) (stop func()) {
	running, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	for range goroutines {
		all.Go(func() {
			defer GinkgoRecover()
			for ; running.Err() == nil; time.Sleep(pause) {
				call(running)
			}
		})
	}
	stop = func() {
		cancel()
		all.Wait()
	}
	DeferCleanup(stop)
	return stop
}
