package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

// A Delete, DeleteTags or Clear inside a write comes before the commit. It touches its keys or targets: they are
// invalidated and marked now, and invalidated again when the write ends.

// ErrEnded is from a touch that came too late. Its caller is outside the write.
var ErrEnded = errors.New("the write has ended")

// step is touches that can be repeated together. Steps are repeated in order, since what one invalidates may
// be built on what an earlier one does.
type step struct {
	node    *Node
	to      destination
	keys    []Key
	targets []l2.Target
	voids   []*Cache
}

type nodeTarget struct {
	*Node
	l2.Target
}

// Covers reports whether the write may have changed a key's row, if that has the tags.
func (w *Running) Covers(key Key, tags []string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, touched := w.keys[key]; touched || w.hasLocked(key) || len(w.targets) == 0 {
		return touched || w.hasLocked(key)
	}
	n := key.Cache.node
	return w.targets[nodeTarget{n, l2.CacheTarget(key.Cache.Name)}] || slices.ContainsFunc(tags, func(tag string) bool {
		return tag == validity.AnyTag || w.targets[nodeTarget{n, l2.TagTarget(tag)}]
	})
}

// HasTouched reports whether the write has touched anything.
func (w *Running) HasTouched() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.steps) > 0
}

// Delete touches keys. Its errors are ErrEnded and, if they are strong, ctx's and ErrUnavailable.
func (w *Running) Delete(ctx context.Context, c *Cache, texts []string) (err error) {
	unmarked, wholeCache, ended := w.addKeys(c, texts)
	if ended {
		return ErrEnded
	}
	c.Sent.Add(uint64(len(unmarked)))
	if wholeCache != nil {
		w.sendMarks(ctx, wholeCache)
	}
	for batch := range slices.Chunk(unmarked, Batch) {
		ch := marking(batch)
		sent := c.node.send(ctx, c.destination, ch)
		w.noteMarks(batch, sent.marks)
		err = cmp.Or(err, c.node.touchFailure(ctx, ch, c.node.confirm(ctx, c.destination, ch, sent)))
	}
	return err
}

// addKeys returns those that need a mark, and the mark on the whole cache if that is now needed.
func (w *Running) addKeys(c *Cache, texts []string) (unmarked []Key, wholeCache *keptTarget, ended bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.updates == 0 {
		return nil, nil, true
	}
	if w.keys == nil {
		w.keys = make(map[Key]l2.KeyMark, len(texts))
	}
	var s *step
	for _, text := range texts {
		key := Key{c, text}
		mark, touched := w.keys[key]
		if w.locked[key] != "" { // the lock does all that a mark would
			continue
		}
		if s == nil {
			s = w.stepFor(c)
		}
		if s.keys = append(s.keys, key); !touched {
			w.keys[key], wholeCache = l2.KeyMark{}, cmp.Or(w.kept.addKey(key, w.id), wholeCache)
			c.countStrongMark(text, 1)
		}
		if mark == (l2.KeyMark{}) || c.agreed.Load().Strong { // whose last touch may not have been confirmed
			unmarked = append(unmarked, key)
		}
	}
	return unmarked, wholeCache, false
}

// stepFor goes on with the last step where Redis would keep the order of its keys, or they are of one cache.
func (w *Running) stepFor(c *Cache) *step {
	if n := len(w.steps); n > 0 {
		last := &w.steps[n-1]
		if len(last.keys) > 0 && last.node == c.node && last.to == c.destination && (last.keys[0].Cache == c || c.destination.keepsOrder()) {
			return last
		}
	}
	return w.addStep(step{node: c.node, to: c.destination})
}

func (w *Running) addStep(s step) *step {
	if w.steps = append(w.steps, s); w.stopRenewing == nil {
		w.stopRenewing = w.keepRenewing()
	}
	return &w.steps[len(w.steps)-1]
}

// Clear touches all of a cache. Its errors are those of Delete.
func (w *Running) Clear(ctx context.Context, c *Cache) error {
	err := w.void(ctx, step{node: c.node, to: c.destination, targets: []l2.Target{l2.CacheTarget(c.Name)}, voids: []*Cache{c}})
	if !errors.Is(err, ErrEnded) {
		c.Sent.Add(1)
	}
	return err
}

// DeleteTags touches tags. It also refuses those that the outbox has no room for.
func (w *Running) DeleteTags(ctx context.Context, n *Node, tags []string) (err error) {
	if err := CheckTags(tags); err != nil {
		return err
	}
	for batch := range slices.Chunk(tags, Batch) {
		ch := n.tagChange(batch)
		failure := w.void(ctx, step{node: n, to: n.destination, targets: ch.targets, voids: ch.voids})
		if errors.Is(failure, ErrEnded) {
			return failure
		}
		err = cmp.Or(err, failure)
	}
	return err
}

func (w *Running) void(ctx context.Context, s step) error {
	marks, ended := w.addTargets(s)
	if ended {
		return ErrEnded
	}
	// One script records both, so that whoever knows of the targets knows of their marks.
	ch := change{targets: slices.Concat(s.targets, records(marks, l2.TargetMark.Set)), voids: s.voids}
	sent := s.node.send(ctx, s.to, ch)
	w.noteRecorded(marks, sent.err == nil)
	return cmp.Or(sent.refused, s.node.touchFailure(ctx, ch, s.node.confirm(ctx, s.to, ch, sent)))
}

func (w *Running) addTargets(s step) (marks []*keptTarget, ended bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.updates == 0 {
		return nil, true
	}
	if w.addTargetStep(s); w.targets == nil {
		w.targets = map[nodeTarget]bool{}
	}
	for _, target := range s.targets {
		w.targets[nodeTarget{s.node, target}] = true
		if mark := w.kept.addTarget(s, target, w.id); len(marks) == 0 || mark != marks[len(marks)-1] {
			marks = append(marks, mark)
		}
	}
	return marks, false
}

// addTargetStep lets neighbouring tags share a step.
func (w *Running) addTargetStep(s step) {
	if n := len(w.steps); n > 0 {
		last := &w.steps[n-1]
		if last.node == s.node && areTags(last.targets) && areTags(s.targets) && len(last.targets)+len(s.targets) <= Batch {
			last.targets = append(last.targets, s.targets...)
			return
		}
	}
	w.addStep(s)
}

// touchFailure has a strong write roll back if its touch is not confirmed. Any other goes on.
func (n *Node) touchFailure(ctx context.Context, ch change, err error) error {
	if err == nil || !n.promisesStrong(ch) {
		return nil
	}
	return cmp.Or(ctx.Err(), fmt.Errorf("%w: a Strong cache cannot follow this write, so roll it back: %w", ErrUnavailable, tasks.Disown(err, ErrDeferred)))
}

// changesOf repeats a step. Once the write has ended, that also lifts the marks of its keys.
func (w *Running) changesOf(s step, ended bool) iter.Seq[change] {
	return func(yield func(change) bool) {
		if len(s.targets) > 0 {
			s.node.sweepBeforeForgetting(len(s.targets))
			yield(change{targets: s.node.again(s.targets), voids: s.voids})
			return
		}
		for batch := range slices.Chunk(s.keys, Batch) {
			if !yield(w.repeating(batch, ended)) {
				return
			}
		}
	}
}

// again returns what voids targets a second time. It spares the NoLoader values that have been Set since the first.
func (n *Node) again(targets []l2.Target) []l2.Target {
	if !n.Ledger.RetainsTags() && len(n.taggedWithoutLoader()) == 0 {
		return targets
	}
	repeats := slices.Clone(targets)
	for i, target := range targets {
		if tag, ok := target.Tag(); ok {
			repeats[i] = l2.TagTarget(validity.LoadedOnly + tag)
		}
	}
	return repeats
}

func (w *Running) repeating(keys []Key, ended bool) (ch change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ch.keys = make([]keyChange, len(keys))
	for i, key := range keys {
		if ch.keys[i] = key.Cache.keyChange(key.Text); ended {
			ch.keys[i].Mark = w.keys[key]
		}
		if w.failed {
			ch.keys[i].Lag += LateCommit
		}
	}
	return ch
}
