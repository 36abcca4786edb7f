package servers_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

const (
	chaosRows    = 32
	chaosGuilds  = 4
	chaosTimeout = 250 * time.Millisecond
)

func chaosID(row int) string { return strconv.Itoa(row) }

func chaosGuild(row int) string { return "guild:" + strconv.Itoa(row%chaosGuilds) }

// chaosRow is a row at one version. At every fourth version the row does not exist.
type chaosRow struct{ Row, Version int }

func (r chaosRow) exists() bool { return r.Version%4 != 0 }

// chaosFleet is a versioned database and the instances that cache it.
type chaosFleet struct {
	world       *World
	instances   []*chaosInstance
	tally       *chaosTally
	stopTraffic func()

	// A Set that races another write may land last, so it takes its row for itself.
	writers [chaosRows]sync.RWMutex

	mu       sync.Mutex // also guards the instances' floors
	versions [chaosRows]int
}

func newChaosFleet(w *World) *chaosFleet {
	GinkgoHelper()
	f := &chaosFleet{world: w, tally: &chaosTally{counts: map[string]int{}}, stopTraffic: func() {}}
	for row := range chaosRows {
		f.versions[row] = row % 4
	}
	for n, l1Entries := range []int{0, 0, chaosRows / 4} { // the last one mostly reads Redis
		s := w.Open(func(o *tier.Options) { o.RedisTimeout = chaosTimeout })
		i := &chaosInstance{Server: s, fleet: f, number: n, pins: map[int]*tier.Pinned[chaosRow]{}}
		i.cache = Must(tier.New(s.Client, tier.Config[int, chaosRow]{
			Name: "row", LoadMany: f.load, L1Entries: l1Entries,
			L1TTL: 24 * time.Hour, L2TTL: tier.Forever, NotFoundTTL: 24 * time.Hour,
			Tags:   func(row int, _ chaosRow) []string { return []string{chaosGuild(row)} },
			Filter: &tier.Filter[int]{Keys: f.scan, Capacity: 1000, Rebuild: 24 * time.Hour},
		}))
		f.instances = append(f.instances, i)
	}
	DeferCleanup(func() { f.stopTraffic() })
	return f
}

func (f *chaosFleet) current(row int) chaosRow {
	f.mu.Lock()
	defer f.mu.Unlock()
	return chaosRow{row, f.versions[row]}
}

// change gives a row its next version, if allowed accepts the step.
func (f *chaosFleet) change(row int, allowed func(from, to chaosRow) bool) (chaosRow, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	from, to := chaosRow{row, f.versions[row]}, chaosRow{row, f.versions[row] + 1}
	if allowed != nil && !allowed(from, to) {
		return from, false
	}
	f.versions[row]++
	return to, true
}

// load dawdles after reading, so that writes overtake it.
func (f *chaosFleet) load(_ context.Context, rows []int) (map[int]chaosRow, error) {
	found, sum := map[int]chaosRow{}, 0
	for _, row := range rows {
		r := f.current(row)
		if sum += r.Row + r.Version; r.exists() {
			found[row] = r
		}
	}
	time.Sleep(time.Duration(sum%7*sum%29) * time.Millisecond)
	return found, nil
}

func (f *chaosFleet) scan(context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for row := range chaosRows {
			if f.current(row).exists() && !yield(row, nil) {
				return
			}
		}
	}
}

// awaitAgreement wants every instance, and every pin, to end up with what the database has.
func (f *chaosFleet) awaitAgreement() {
	var wrong []string
	_ = InterceptGomegaFailure(func() { // what is left in wrong is reported below
		Eventually(func() []string {
			wrong = nil
			for _, i := range f.instances {
				wrong = append(wrong, i.disagreements()...)
			}
			return wrong
		}).WithTimeout(3 * Patience).WithPolling(50 * time.Millisecond).Should(BeEmpty())
	})
	for _, text := range wrong {
		f.tally.violate("after the faults, %s", text)
	}
}

// chaosInstance is one game server, and what it is entitled to expect.
type chaosInstance struct {
	*Server
	cache  *tier.Cache[int, chaosRow]
	fleet  *chaosFleet
	number int
	floors [chaosRows]chaosFloor

	pinning sync.Mutex
	pins    map[int]*tier.Pinned[chaosRow]
}

// chaosFloor is the oldest version that a read may show, given the writes that have returned on its
// instance. Not-found has a floor of its own, because it carries no tags.
type chaosFloor struct{ value, absence int }

func (i *chaosInstance) floorsNow() [chaosRows]chaosFloor {
	i.fleet.mu.Lock()
	defer i.fleet.mu.Unlock()
	return i.floors
}

func (i *chaosInstance) act(dice *rand.Rand) {
	ctx, cancel := context.WithTimeout(ctx, 3*chaosTimeout)
	defer cancel()
	row, roll, floors := dice.IntN(chaosRows), dice.IntN(1000), i.floorsNow()
	some := dice.Perm(chaosRows)[:6]
	switch {
	case roll < 500:
		result, err := i.cache.Lookup(ctx, row)
		i.fleet.tally.count("from " + result.Source.String())
		if absent := errors.Is(err, tier.ErrNotFound); i.ran("Get", err, tier.ErrNotFound) || absent {
			i.judge("Get from "+result.Source.String(), row, result.Value, !absent, floors[row])
		}
	case roll < 600:
		found, err := i.cache.GetMany(ctx, some)
		complete := i.ran("GetMany", err)
		for _, row := range some {
			if value, present := found[row]; present || complete {
				i.judge("GetMany", row, value, present, floors[row])
			}
		}
	case roll < 700:
		value, present := i.cache.TryGet(row)
		if i.ran("TryGet", nil) && present {
			i.judge("TryGet", row, value, true, floors[row])
		}
	case roll < 780:
		i.readPin(ctx, row%8, roll%10 == 0, floors[row%8])
	case roll < 810:
		i.ran("Warm", i.cache.Warm(ctx, slices.Values(some), nil), tier.ErrUnavailable)
	case roll < 880:
		i.write("Delete", []int{row}, nil, func() error { return i.cache.Delete(ctx, row) })
	case roll < 930:
		i.set(ctx, row)
	case roll < 985:
		i.update(ctx, row)
	case roll < 995:
		members := slices.DeleteFunc(dice.Perm(chaosRows), func(other int) bool { return chaosGuild(other) != chaosGuild(row) })
		stays := func(from, to chaosRow) bool { return from.exists() && to.exists() }
		i.write("DeleteTags", members, stays, func() error { return i.Client.DeleteTags(ctx, chaosGuild(row)) })
	default:
		i.write("Clear", some, nil, func() error { return i.cache.Clear(ctx) })
	}
}

// ran counts an operation and reports whether it succeeded. A deadline may always pass.
func (i *chaosInstance) ran(operation string, err error, expected ...error) bool {
	i.fleet.tally.count(operation)
	known := slices.ContainsFunc(append(expected, context.DeadlineExceeded), func(e error) bool { return errors.Is(err, e) })
	if err != nil && !known {
		i.fleet.tally.violate("instance %d: %s failed: %v", i.number, operation, err)
	}
	return err == nil
}

func (i *chaosInstance) judge(operation string, row int, got chaosRow, present bool, floor chaosFloor) {
	now, violate := i.fleet.current(row), i.fleet.tally.violate
	switch {
	case !present:
		if lastAbsence := now.Version - now.Version%4; lastAbsence < floor.absence {
			violate("instance %d: %s did not find row %d after writing version %d", i.number, operation, row, floor.absence)
		}
	case got.Row != row || got.Version > now.Version || !got.exists():
		violate("instance %d: %s invented %+v while the database had %+v", i.number, operation, got, now)
	case got.Version < floor.value:
		violate("instance %d: %s gave %+v after writing version %d", i.number, operation, got, floor.value)
	}
}

func (i *chaosInstance) readPin(ctx context.Context, row int, release bool, floor chaosFloor) {
	if !i.pinning.TryLock() {
		return
	}
	defer i.pinning.Unlock()
	if i.pins[row] == nil {
		pin, err := i.cache.Pin(ctx, row)
		if !i.ran("Pin", err, tier.ErrNotFound) {
			return
		}
		i.pins[row] = pin
	}
	value, current := i.pins[row].Value()
	i.ran("Pinned.Value", nil)
	if !current {
		floor = chaosFloor{}
	}
	i.judge("Pinned.Value", row, value, true, floor)
	if release {
		i.pins[row].Close()
		delete(i.pins, row)
	}
}

// write changes rows in the database, and then invalidates them.
func (i *chaosInstance) write(operation string, rows []int, allowed func(from, to chaosRow) bool, invalidate func() error) {
	var changed []chaosRow
	for _, row := range rows {
		if !i.fleet.writers[row].TryRLock() {
			continue
		}
		defer i.fleet.writers[row].RUnlock()
		if r, done := i.fleet.change(row, allowed); done {
			changed = append(changed, r)
		}
	}
	i.wrote(operation, invalidate(), changed...)
}

func (i *chaosInstance) set(ctx context.Context, row int) {
	if !i.fleet.writers[row].TryLock() {
		return
	}
	defer i.fleet.writers[row].Unlock()
	if r, done := i.fleet.change(row, func(_, to chaosRow) bool { return to.exists() }); done {
		err := i.cache.Set(ctx, row, r)
		if i.wrote("Set", err, r); err != nil {
			time.Sleep(2 * chaosTimeout) // until then it may still land
		}
	}
}

func (i *chaosInstance) update(ctx context.Context, row int) {
	if !i.fleet.writers[row].TryRLock() {
		return
	}
	defer i.fleet.writers[row].RUnlock()
	var changed []chaosRow
	err := i.cache.Update(ctx, row, func(context.Context) error {
		r, _ := i.fleet.change(row, nil)
		changed = append(changed, r)
		return nil
	})
	switch claimed := err == nil || errors.Is(err, tier.ErrDeferred); {
	case claimed && len(changed) == 1:
		i.wrote("Update", err, changed...)
	case !claimed && len(changed) == 0:
		i.ran("Update", err)
	default:
		i.fleet.tally.violate("instance %d: Update ran its write %d times and returned %v", i.number, len(changed), err)
	}
}

// wrote raises the floors. A deferred write does too, since it holds on its own instance.
func (i *chaosInstance) wrote(operation string, err error, changed ...chaosRow) {
	if errors.Is(err, tier.ErrDeferred) {
		i.fleet.tally.count("deferred")
	}
	i.ran(operation, err, tier.ErrDeferred)
	i.fleet.mu.Lock()
	defer i.fleet.mu.Unlock()
	for _, r := range changed {
		floor := &i.floors[r.Row]
		if floor.value = max(floor.value, r.Version); operation != "DeleteTags" {
			floor.absence = max(floor.absence, r.Version)
		}
	}
}

// disagreements must be called while there is no traffic.
func (i *chaosInstance) disagreements() (wrong []string) {
	if stats := i.Client.Stats(); !stats.BusUp || stats.Deferred > 0 {
		return []string{fmt.Sprintf("instance %d has BusUp %v and %d deferred", i.number, stats.BusUp, stats.Deferred)}
	}
	for row := range chaosRows {
		want := i.fleet.current(row)
		if pin := i.pins[row]; pin != nil { // first, so that no read does its work for it
			if got, current := pin.Value(); current != want.exists() || (current && got != want) {
				wrong = append(wrong, fmt.Sprintf("instance %d pins %+v (current: %v) for %+v", i.number, got, current, want))
				continue
			}
		}
		got, err := i.cache.Lookup(ctx, row)
		if (want.exists() && got.Value != want) || (!want.exists() && !errors.Is(err, tier.ErrNotFound)) {
			wrong = append(wrong, fmt.Sprintf("instance %d reads %+v, %v for %+v", i.number, got, err, want))
		}
	}
	return wrong
}

var chaosOperations = []string{"Get", "GetMany", "TryGet", "Pin", "Pinned.Value", "Warm", "Set", "Delete", "Update", "DeleteTags", "Clear"}

// chaosTally is what a run has done and found.
type chaosTally struct {
	mu     sync.Mutex
	counts map[string]int
	found  []string
}

func (t *chaosTally) count(event string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[event]++
}

func (t *chaosTally) violate(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.found = append(t.found, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (t *chaosTally) violations() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.found)
}

// unseen is what must still happen for the run to have shown anything.
func (t *chaosTally) unseen() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	wanted := append([]string{"deferred", "from L1", "from L2", "from loader"}, chaosOperations...)
	return slices.DeleteFunc(wanted, func(event string) bool { return t.counts[event] > 0 })
}

func (t *chaosTally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	total, detail := 0, ""
	for _, event := range slices.Sorted(maps.Keys(t.counts)) {
		if slices.Contains(chaosOperations, event) {
			total += t.counts[event]
		}
		detail += fmt.Sprintf("; %s %d", event, t.counts[event])
	}
	return fmt.Sprintf("%d operations, %d violations%s", total, len(t.found), detail)
}
