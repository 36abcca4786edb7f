package l1

import (
	"math/bits"
	"runtime"
	"sync/atomic"
	_ "unsafe" // for go:linkname
)

// counter counts hits exactly, with no locked instruction. That would make each hit wait for the memory
// reads of the one before. Instead each processor has a count of its own, which a goroutine raises while
// it cannot be moved off that processor, as sync.Pool does.
type counter struct {
	own []paddedCount // by processor

	_ [cacheLine]byte // every hit reads the field above

	shared atomic.Uint64 // for processors beyond those
}

type paddedCount struct {
	n uint
	_ [cacheLine - bits.UintSize/8]byte
}

func (c *counter) init() {
	if bits.UintSize == 64 { // a narrower word would overflow, and two could be read apart
		c.own = make([]paddedCount, max(runtime.GOMAXPROCS(0), runtime.NumCPU()))
	}
}

// add returns the new value of the count that it raised. The race detector cannot see what keeps
// goroutines apart here.
//
//go:norace
func (c *counter) add() (n uint64) {
	if p := procPin(); uint(p) < uint(len(c.own)) {
		c.own[p].n++
		n = uint64(c.own[p].n)
	} else {
		n = c.shared.Add(1)
	}
	procUnpin()
	return n
}

// total has every add that happened before it. Go reads a word whole, even while it is being written.
//
//go:norace
func (c *counter) total() uint64 {
	total := c.shared.Load()
	for i := range c.own {
		total += uint64(c.own[i].n)
	}
	return total
}

// The runtime keeps these two for packages outside it: see go.dev/issue/67401.

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()
