package l1

// window holds the newcomers in order of arrival. Transient entries queue apart, so that they can
// use idle capacity without holding up the values behind them.
type window[K comparable, T any] struct {
	values, transients queue[K, T]
	arrivals           uint64
}

// queue is a circular list whose root stands before the oldest node and after the newest.
type queue[K comparable, T any] struct {
	root node[K, T]
	cost int64
}

type node[K comparable, T any] struct {
	prev, next *node[K, T]
	entry      *Entry[K, T]
	hash       uint64
	arrival    uint64
	transient  bool
	known      bool   // the key was in the store before
	told       uint32 // Entry.told on arrival, which the first hit changes
}

// wantedAgain reports whether anybody has asked for the key since the miss that first brought it.
func (n *node[K, T]) wantedAgain() bool { return n.known || n.entry.told.Load() != n.told }

func (w *window[K, T]) init() {
	for _, q := range []*queue[K, T]{&w.values, &w.transients} {
		q.root.prev, q.root.next = &q.root, &q.root
	}
}

// clear unlinks every node, or one entry that a caller still holds would keep them all in memory.
func (w *window[K, T]) clear() {
	for n := w.next(0); n != nil; n = w.next(0) {
		w.remove(n.entry)
	}
}

func (w *window[K, T]) cost() int64 { return w.values.cost + w.transients.cost }

func (w *window[K, T]) push(hash uint64, e *Entry[K, T], transient, known bool) {
	w.arrivals++
	q := w.queue(transient)
	n := &node[K, T]{
		prev: q.root.prev, next: &q.root, entry: e, hash: hash,
		arrival: w.arrivals, transient: transient, known: known, told: e.told.Load(),
	}
	n.prev.next, n.next.prev, e.node = n, n, n
	q.cost += int64(e.cost)
}

func (w *window[K, T]) replace(old, e *Entry[K, T]) {
	n := old.node
	n.entry, e.node, old.node = e, n, nil
	w.queue(n.transient).cost += int64(e.cost) - int64(old.cost)
}

func (w *window[K, T]) remove(e *Entry[K, T]) {
	n := e.node
	n.prev.next, n.next.prev, e.node = n.next, n.prev, nil
	w.queue(n.transient).cost -= int64(e.cost)
}

// next returns the node that should leave first, or nil. That is the oldest, except that a flood
// of transient entries pushes values out of only half of a window of the given size.
func (w *window[K, T]) next(size int64) *node[K, T] {
	value, transient := w.values.oldest(), w.transients.oldest()
	if value == nil || transient != nil && (transient.arrival < value.arrival || w.transients.cost > size/2) {
		return transient
	}
	return value
}

func (w *window[K, T]) queue(transient bool) *queue[K, T] {
	if transient {
		return &w.transients
	}
	return &w.values
}

func (q *queue[K, T]) oldest() *node[K, T] {
	if q.root.next == &q.root {
		return nil
	}
	return q.root.next
}
