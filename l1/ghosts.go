package l1

const (
	ghostsPerEntry = 2
	maxGhosts      = 1 << 23
)

// ghosts remembers, roughly, which keys left the store lately. A key that comes back has been
// wanted twice, which is as good a sign as a hit.
type ghosts []uint16

func newGhosts(entries int64) ghosts {
	return make(ghosts, 1+min(entries, maxGhosts/ghostsPerEntry)*ghostsPerEntry)
}

func (g ghosts) add(hash uint64) { g[hash%uint64(len(g))] = fingerprint(hash) }

func (g ghosts) has(hash uint64) bool { return g[hash%uint64(len(g))] == fingerprint(hash) }

func fingerprint(hash uint64) uint16 { return uint16(hash>>48) | 1 }
