package postgres

import (
	"fmt"
	"hash/fnv"
)

// shape sums up all that changes a table's rows, or hides their changes, without a trace in the log.
type shape struct {
	// LastColumn is the highest column number. Columns added past it change no cached value.
	LastColumn int64  `json:"last_column"`
	Hash       uint64 `json:"hash"`
	// ALTER … TYPE … USING can change every row and keep the type. It shows as new files together with an
	// altered column. Either alone is harmless: VACUUM FULL, or a new default.
	Files       uint64 `json:"files"`
	Alterations uint64 `json:"alterations"`
}

func (s shape) outdates(was shape) bool {
	return s.Hash != was.Hash || s.Files != was.Files && s.Alterations != was.Alterations
}

func (c *catalog) shapeOf(f family) shape {
	var last int64
	for _, a := range f.members[0].Columns {
		last = max(last, a.Number)
	}
	return c.shapeUpTo(f, last)
}

func (c *catalog) shapeUpTo(f family, lastColumn int64) shape {
	hash, files, alterations := fnv.New64a(), fnv.New64a(), fnv.New64a()
	fmt.Fprintln(hash, c.publication.Complete)
	for _, t := range f.members {
		fmt.Fprintln(hash, t.OID, t.AttachedBy, t.Membership, t.Filtered, t.Logged)
		fmt.Fprintln(files, t.File)
	}
	for _, a := range f.members[0].Columns {
		if a.Number <= lastColumn {
			fmt.Fprintln(hash, a.Number, a.Type, a.Modifier, a.Name)
			fmt.Fprintln(alterations, a.AlteredBy)
		}
	}
	return shape{lastColumn, hash.Sum64(), files.Sum64(), alterations.Sum64()}
}
