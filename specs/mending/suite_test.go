// A fault costs what it lost.
package mending_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
)

func TestMain(m *testing.M) { Main(m) }

func TestMending(t *testing.T) { RunInVirtualTime(t, "Mending") }

// ctx is for calls whose context is not what the spec is about.
var ctx = context.Background()

// pastTheTail is how many keys of 1,000 bytes are more than an instance remembers, and than a log holds.
const pastTheTail = 6500

// warmFleet is two instances that have read the same players, each with 100 gold.
type warmFleet struct {
	*World
	a, b *Instance
	ids  []string
}

func startWarm(kind testenv.Kind, settings ...func(*WalletConfig)) *warmFleet {
	GinkgoHelper()
	f := &warmFleet{World: OwnWorld(kind)}
	f.ids = f.SignUp("player", 60, 100)
	f.a, f.b = f.StartForOutage(settings...), f.StartForOutage(settings...)
	Expect(f.loadsToRead(f.ids, f.a, f.b)).To(Equal(len(f.ids)))
	time.Sleep(2 * time.Second) // heartbeats pass
	return f
}

// loadsToRead has instances read players, expects what the database has, and counts the loads.
func (f *warmFleet) loadsToRead(ids []string, instances ...*Instance) int {
	GinkgoHelper()
	want := Must(f.DB.LoadMany(ctx, ids))
	before := f.DB.Loads()
	for _, i := range instances {
		for _, id := range ids {
			Expect(i.Get(ctx, id)).To(Equal(want[id]), id)
		}
	}
	f.AwaitFills(ids...)
	return f.DB.Loads() - before
}

// pay changes a player's gold, and lets the others hear.
func (f *warmFleet) pay(by *Instance, id string, gold int) {
	GinkgoHelper()
	f.DB.Set(id, gold)
	Expect(by.Delete(ctx, id)).To(Succeed())
	time.Sleep(10 * time.Millisecond)
}

// leave closes an instance, and lets the others hear. If nobody has, and Redis forgets it, that is a crash.
func (f *warmFleet) leave(i *Instance) {
	GinkgoHelper()
	Expect(i.Client.Close(ctx)).To(Succeed())
	time.Sleep(10 * time.Millisecond)
}

// markPresent returns how to take the server that has a key back to now.
func (f *warmFleet) markPresent(key string) (goBack func()) {
	master := f.Redis.Memory.MasterOf(key)
	data := f.Redis.Memory.Snapshot(master)
	return func() {
		f.Redis.Memory.Kill(master)
		time.Sleep(3 * time.Second)
		f.Redis.Memory.Restart(master, data)
		time.Sleep(5 * time.Second)
	}
}

// regainMasterFirst ends a's outage of a cluster, and has a key's master checked before any heartbeat arrives.
func (f *warmFleet) regainMasterFirst(key string) {
	GinkgoHelper()
	memory, link := f.Redis.Memory, f.a.Link
	beat := link.Hold(testenv.Script("beat"))
	check := link.Capture(testenv.Script("log"), testenv.To(memory.Addrs()[memory.MasterOf(key)]))
	link.Heal()
	Eventually(check.Answered()).Should(BeClosed())
	time.Sleep(10 * time.Millisecond) // for what it finds
	beat.Release()
	f.a.AwaitHealthy()
}

// masterOf is the index of a player's master.
func (f *warmFleet) masterOf(id string) int { return f.Redis.Memory.MasterOf(f.Key(id)) }

// logOn returns the key of a master's log.
func (f *warmFleet) logOn(master int) string {
	GinkgoHelper()
	keys := f.Redis.Memory.Keys()
	i := slices.IndexFunc(keys, func(key string) bool {
		return strings.HasPrefix(key, f.own("log:")) && f.Redis.Memory.MasterOf(key) == master
	})
	Expect(i).NotTo(Equal(-1), "the master has no log")
	return keys[i]
}

func (f *warmFleet) own(name string) string { return f.Prefix + ":#" + name }
