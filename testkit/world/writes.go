package world

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// What the specs of Update, Strong and ReplicaLag share.

var ErrRolledBack = errors.New("the transaction was rolled back")

func StrongReads(cfg *WalletConfig) { cfg.Strong = true }

func TaggedByOwner(cfg *WalletConfig) {
	cfg.Tags = func(id string, _ int) []string { return []string{"owner:" + id} }
}

// Neighbour is another instance, or with LocalOnly the only one.
func (w *World) Neighbour(of *Instance, settings ...func(*WalletConfig)) *Instance {
	GinkgoHelper()
	if w.Redis == nil {
		return of
	}
	return w.Start(settings...)
}

// Commit is a write for Update.
func (w *World) Commit(id string, gold int) func(context.Context) error {
	return func(context.Context) error {
		w.DB.Set(id, gold)
		return nil
	}
}

// HoldsInL1 reads a wallet until L1 answers.
func (i *Instance) HoldsInL1(id string, gold int) {
	GinkgoHelper()
	Eventually(func() (tier.Result[int], error) { return i.Lookup(ctx, id) }).
		Should(And(HaveField("Source", tier.SourceL1), HaveField("Value", gold)))
}

// WriteLocked reports whether Redis has a writer's lock on a wallet.
func (w *World) WriteLocked(id string) bool {
	GinkgoHelper()
	return Must(w.Redis.Client.GetRange(ctx, w.Key(id), 1, 1).Result()) == "W"
}

// AgeRoster spares a spec the lease for which a new roster holds up writes. That wait would also
// hide a write that waits for nobody.
func (w *World) AgeRoster() {
	GinkgoHelper()
	Eventually(w.RosterPlaces).ShouldNot(BeEmpty())
	Expect(w.Redis.Client.ZAdd(ctx, w.RosterKey(), redis.Z{Member: "born", Score: -1}).Err()).To(Succeed())
}

func (w *World) RosterKey() string { return w.Prefix + ":#roster" }

// RosterPlaces is the members, each scored by the end of its lease in microseconds.
func (w *World) RosterPlaces() ([]redis.Z, error) {
	return w.Redis.Client.ZRangeByScoreWithScores(ctx, w.RosterKey(), &redis.ZRangeBy{Min: "0", Max: "+inf"}).Result()
}

// AskingForAcks matches the command by which a writer reads the roster and asks it to acknowledge.
func AskingForAcks(c testenv.Command) bool {
	return c.Script == "roster" && strings.HasPrefix(c.Args[4], "ask")
}

// MissWrites makes an instance miss every invalidation, while its echoes arrive and it suspects nothing.
func (s *Server) MissWrites() *testenv.MessageFilter {
	return s.Link.DropMessages(func(_, payload string) bool {
		m, err := invalidation.Decode(payload)
		return err == nil && (m.Kind == invalidation.Keys || m.Kind == invalidation.Void || m.Cache == invalidation.LogNotice)
	})
}

// KeepsAsking waits until a write has been repeated to an instance that misses it.
func KeepsAsking(missed *testenv.MessageFilter) {
	GinkgoHelper()
	Eventually(missed.Dropped).Should(BeNumerically(">", missed.Dropped()+3), "the writer should ask until it is answered")
}

// PendingUpdate is an Update on another goroutine, whose write lasts until the spec ends it.
type PendingUpdate struct {
	Writing chan struct{} // closed when write begins
	Ending  chan func() error
	Done    chan error // a panic arrives as its value
}

func (i *Instance) BeginUpdate(id string) *PendingUpdate {
	u := &PendingUpdate{Writing: make(chan struct{}), Ending: make(chan func() error, 1), Done: make(chan error, 1)}
	spec, cancel := context.WithCancel(ctx)
	DeferCleanup(cancel)
	go func() {
		var err error
		defer func() {
			if p, isError := recover().(error); isError {
				err = p
			}
			u.Done <- err
		}()
		err = i.Update(spec, id, func(context.Context) error {
			close(u.Writing)
			select {
			case end := <-u.Ending:
				return end()
			case <-spec.Done():
				return spec.Err()
			}
		})
	}()
	return u
}

// EnterUpdate returns once write is running.
func (i *Instance) EnterUpdate(id string) *PendingUpdate {
	GinkgoHelper()
	u := i.BeginUpdate(id)
	Eventually(u.Writing).Should(BeClosed())
	return u
}

// Succeed lets write return nil, and expects the same of Update.
func (u *PendingUpdate) Succeed() {
	GinkgoHelper()
	u.Ending <- func() error { return nil }
	Eventually(u.Done).Should(Receive(Succeed()))
}

// BeginWrite makes a write on another goroutine.
func BeginWrite(write func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- write() }()
	return done
}

// Relentlessly repeats a call on several goroutines, until stop is called or the spec ends.
func Relentlessly(goroutines int, pause time.Duration, call func(context.Context)) (stop func()) {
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

// TaggedByID gives each wallet its id as a tag.
func TaggedByID(c *WalletConfig) { c.Tags = func(id string, _ int) []string { return []string{id} } }

// WalletWrite is one way to tell a cache that is taggedByID about a wallet's new gold.
type WalletWrite struct {
	Name string
	Do   func(i *Instance, id string, gold int) error
}

var EveryWalletWrite = []WalletWrite{
	{"Delete", func(i *Instance, id string, _ int) error { return i.Delete(ctx, id) }},
	{"Set", func(i *Instance, id string, gold int) error { return i.Set(ctx, id, gold) }},
	{"Update", func(i *Instance, id string, _ int) error {
		return i.Update(ctx, id, func(context.Context) error { return nil })
	}},
	{"DeleteTags", func(i *Instance, id string, _ int) error { return i.Client.DeleteTags(ctx, id) }},
	{"Clear", func(i *Instance, _ string, _ int) error { return i.Clear(ctx) }},
}

// TaggedByGuild tags the wallet "red-7" with "red".
func TaggedByGuild(cfg *WalletConfig) {
	cfg.Tags = func(id string, _ int) []string {
		guild, _, _ := strings.Cut(id, "-")
		return []string{guild}
	}
}
