package fleet

import (
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

const (
	recentWindow = 10 * time.Second
	maxRecent    = maxOwed / 2
)

// recent is the last writes made here. A cluster has no history to tell whether a failover lost
// them, so they are sent again after each.
type recent struct {
	mu     sync.Mutex
	writes []pastWrite
}

type pastWrite struct {
	at    clock.Time
	cache *Cache // nil: text is a scope
	text  string
}

func (c *Cache) remember(texts ...string) {
	if c.node.Store.Clustered() {
		for _, text := range texts {
			c.node.recent.add(c, text)
		}
	}
}

func (n *Node) rememberScopes(scopes []l2.Scope) {
	if n.Store.Clustered() {
		for _, scope := range scopes {
			n.recent.add(nil, string(scope))
		}
	}
}

func (r *recent) add(c *Cache, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writes = append(r.writes, pastWrite{clock.Now(), c, text}); len(r.writes) > maxRecent {
		r.writes = r.writes[1:]
	}
}

func (n *Node) resendRecent() {
	n.recent.mu.Lock()
	writes := n.recent.writes
	n.recent.writes = nil
	n.recent.mu.Unlock()

	now := clock.Now()
	for _, w := range slices.Backward(writes) {
		switch {
		case now.Sub(w.at) > recentWindow:
			return
		case w.cache != nil:
			n.backlog.addKeys(w.cache, []string{w.text}, debt{})
		default:
			n.backlog.addScopes([]l2.Scope{l2.Scope(w.text)})
		}
	}
}
