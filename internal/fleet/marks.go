package fleet

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

// The marks of a running write, which are what is left of it if its process dies. What is loaded under one
// expires at it, so they are kept LateCommit and ReplicaLag ahead.

const (
	// mostMarks is how many keys, and how many tags, a write keeps marked one by one. Past that, one mark
	// stands for a whole cache, or for all tags.
	mostMarks = 1000

	// A mark that may concern a strong cache is further ahead by runningLead. While more than stillRunning of
	// that is left, a reader knows that its write has not ended, and keeps nothing.
	runningLead, stillRunning = 3 * time.Second, time.Second
)

// EndUnderMark is when a value must end whose load began before a lag deadline:
//
//	began -- ReplicaLag + LateCommit --> settled -- stillRunning --> beyond here, a write is running
func (c *Cache) EndUnderMark(began, deadline clock.Time) clock.Time {
	settled := began.Add(c.agreed.Load().ReplicaLag + LateCommit)
	switch {
	case deadline <= settled.Add(stillRunning) && c.Strong:
		return deadline
	case c.Strong:
		return began
	}
	return min(deadline, settled)
}

// marking is the change that invalidates keys and marks them.
func marking(keys []Key) (ch change) {
	ch.keys = make([]keyChange, len(keys))
	for i, key := range keys {
		k := key.Cache.keyChange(key.Text)
		if k.ahead = LateCommit; key.Cache.agreed.Load().Strong {
			k.ahead += runningLead
		}
		k.Lag, k.Mark = k.Lag+k.ahead, l2.NewMark
		ch.keys[i] = k
	}
	return ch
}

func (w *Running) noteMarks(keys []Key, marks []l2.KeyMark) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, mark := range marks {
		w.keys[keys[i]] = w.keys[keys[i]].Then(mark)
	}
}

// keptMarks are those that are renewed.
type keptMarks struct {
	keys    []Key
	targets []*keptTarget
	byName  map[nodeTarget]*keptTarget
}

type keptTarget struct {
	l2.TargetMark
	node     *Node
	to       destination
	voids    l2.Target // "" if the mark only stands for those of many keys
	recorded bool
}

// addKey returns the mark on the key's cache, if that is new and stands for the key's.
func (k *keptMarks) addKey(key Key, writer uint64) *keptTarget {
	c := key.Cache
	switch whole := l2.CacheTarget(c.Name); {
	case c.destination != c.node.Remote: // its copies end with this process
	case len(k.keys) < mostMarks:
		k.keys = append(k.keys, key)
	case k.byName[nodeTarget{c.node, whole}] == nil:
		return k.add(c.node, c.destination, whole, writer)
	}
	return nil
}

func (k *keptMarks) addTarget(s step, target l2.Target, writer uint64) *keptTarget {
	_, tag := target.Tag()
	if tag && len(k.targets) >= mostMarks && k.byName[nodeTarget{s.node, target}] == nil {
		return k.add(s.node, s.to, l2.AllTags, writer)
	}
	kept := k.add(s.node, s.to, target, writer)
	kept.voids = target
	return kept
}

func (k *keptMarks) add(n *Node, to destination, on l2.Target, writer uint64) *keptTarget {
	if k.byName == nil {
		k.byName = map[nodeTarget]*keptTarget{}
	}
	name := nodeTarget{n, on}
	if k.byName[name] == nil {
		mark := l2.TargetMark{On: on.Hash(), Writer: writer, Term: n.lagOf(on) + LateCommit + runningLead}
		k.byName[name] = &keptTarget{TargetMark: mark, node: n, to: to}
		k.targets = append(k.targets, k.byName[name])
	}
	return k.byName[name]
}

// lagOf is the longest ReplicaLag of the caches that a target may concern.
func (n *Node) lagOf(target l2.Target) (lag time.Duration) {
	name, oneCache := target.Cache()
	for _, c := range n.allCaches() {
		if !oneCache || c.Name == name {
			lag = max(lag, c.agreed.Load().ReplicaLag)
		}
	}
	if !oneCache && n.Remote != nil {
		for _, settings := range n.Remote.members.allHonoured() {
			lag = max(lag, settings.ReplicaLag)
		}
	}
	return lag
}

func records(marks []*keptTarget, record func(l2.TargetMark) l2.Target) (targets []l2.Target) {
	for _, mark := range marks {
		targets = append(targets, record(mark.TargetMark))
	}
	return targets
}

func (w *Running) noteRecorded(marks []*keptTarget, recorded bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, mark := range marks {
		mark.recorded = recorded
	}
}

// endMarks lifts the marks on targets. After a failure, each leaves one that runs out.
func (w *Running) endMarks(ctx context.Context) {
	for marks := range runs(w.kept.targets, func(mark *keptTarget) route { return route{mark.node, mark.to} }) {
		targets := records(marks, l2.TargetMark.Lift)
		if w.failed {
			targets = append(targets, records(marks, func(m l2.TargetMark) l2.Target {
				return l2.TargetMark{On: m.On, Term: m.Term - runningLead}.Set()
			})...)
		}
		marks[0].node.send(ctx, marks[0].to, change{targets: targets}) // one that is not lifted runs out
	}
}

type route struct {
	*Node
	destination
}

// runs yields neighbours that go the same way, up to Batch at a time.
func runs[T any](all []T, way func(T) route) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for len(all) > 0 {
			n := 1
			for n < min(len(all), Batch) && way(all[n]) == way(all[0]) {
				n++
			}
			if !yield(all[:n]) {
				return
			}
			all = all[n:]
		}
	}
}

// keepRenewing returns what stops that. A round that is under way may finish until ctx ends, since the marks that
// it leaves must be known to be lifted.
func (w *Running) keepRenewing() (stop func(ctx context.Context)) {
	rounds, abandon := context.WithCancel(l2.Keeping(context.Background()))
	stopRounds := l2.Renewing(func(context.Context) { w.renewMarks(rounds) })
	return func(ctx context.Context) {
		defer abandon()
		defer context.AfterFunc(ctx, abandon)()
		stopRounds()
	}
}

func (w *Running) renewMarks(ctx context.Context) {
	w.mu.Lock()
	kept := w.kept
	w.mu.Unlock()
	for marks := range runs(kept.targets, func(mark *keptTarget) route { return route{mark.node, mark.to} }) {
		w.sendMarks(ctx, marks...)
	}
	for keys := range runs(kept.keys, func(key Key) route { return route{Node: key.Cache.node} }) {
		w.pushMarks(ctx, keys[0].Cache.node.Remote, keys)
	}
}

// sendMarks voids a target again if Redis has lacked its mark, since what was loaded meanwhile would last.
func (w *Running) sendMarks(ctx context.Context, marks ...*keptTarget) {
	n, to := marks[0].node, marks[0].to
	var unmarked []l2.Target
	w.mu.Lock()
	for _, mark := range marks {
		if !mark.recorded && mark.voids != "" {
			unmarked = append(unmarked, mark.voids)
		}
	}
	w.mu.Unlock()
	if to == n.Remote && !n.Remote.Store.Reaches(n.Remote.Store.ControlKey()) {
		unmarked = nil
	}
	sent := n.send(ctx, to, change{targets: append(n.again(unmarked), records(marks, l2.TargetMark.Set)...)})
	w.noteRecorded(marks, sent.err == nil)
}

// pushMarks likewise touches the keys again that have lost theirs. It tells the filters first, as a lock's renewal does.
func (w *Running) pushMarks(ctx context.Context, r *Remote, keys []Key) {
	pushed := invalidations(marking(keys).keys)
	w.mu.Lock()
	for i, key := range keys {
		pushed[i].Mark = w.keys[key]
	}
	w.mu.Unlock()
	r.addToFilters(ctx, pushed) // the next round tries again

	var lost []Key
	for i, result := range r.Store.PushMarks(ctx, changes(pushed)) {
		switch {
		case result.Err != nil:
		case result.Mark == l2.KeyMark{}, pushed[i].Mark == l2.KeyMark{}:
			lost = append(lost, keys[i])
		default:
			w.noteMarks(keys[i:i+1], []l2.KeyMark{result.Mark})
		}
	}
	if len(lost) > 0 && ctx.Err() == nil {
		w.noteMarks(lost, r.node.send(ctx, r, marking(lost)).marks)
	}
}

// strongMarks stand in for the marks in Redis on a strong cache that has none: how many writes have touched each key.
type strongMarks struct {
	mu     sync.Mutex
	writes map[string]int
}

func (c *Cache) countStrongMark(text string, writes int) {
	if !c.Strong || c.node.Remote != nil {
		return
	}
	all := &c.strongMarks
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.writes == nil {
		all.writes = map[string]int{}
	}
	if all.writes[text] += writes; all.writes[text] == 0 {
		delete(all.writes, text)
	}
}

func (c *Cache) hasStrongMark(text string) bool {
	if !c.Strong || c.node.Remote != nil {
		return false
	}
	c.strongMarks.mu.Lock()
	defer c.strongMarks.mu.Unlock()
	return c.strongMarks.writes[text] > 0
}
