package tier

import (
	"context"
)

// job is what flights that travel together have in common.
type job struct {
	purpose purpose
	values  context.Context // that the loader may see
	waiting context.Context // ends their waits, but not a load that has begun
	err     error           // from LoadContext; it fails their load
}

func (c *Cache[K, V]) jobFor(caller context.Context, p purpose) job {
	j := job{purpose: p, waiting: c.open}
	if j.values, j.err = c.client.loaderValues(caller); p == forCaller {
		j.waiting = c.life
	}
	return j
}
