package l2

import "sync/atomic"

// Strain counts what goes wrong while Redis answers.
type Strain struct {
	Starved atomic.Uint64 // round trips that were late while this process waited for a processor
	Refused atomic.Uint64 // reads and writes that met ErrBacklog
	NoRoom  atomic.Uint64 // values that a full Redis did not store
}
