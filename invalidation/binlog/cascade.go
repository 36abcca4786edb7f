package binlog

import (
	"maps"
	"slices"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/column"
)

// cascade is what one logged row does to the rows of a table that descends from its own.
type cascade struct {
	table   change.Table
	deleted bool
	changed []string // the columns that are set, unless the rows are deleted
	// origins has, for each column whose value is known, the logged row's column that has the same.
	// It is nil for the logged row itself.
	origins map[string]string
}

// cascadesOf follows the foreign keys from a deleted or updated row.
func (a *ancestry) cascadesOf(logged cascade) []cascade {
	found := []cascade{logged}
	for i := 0; i < len(found); i++ {
		for _, key := range a.children[folded(found[i].table)] {
			if next, acts := found[i].through(key); acts && !slices.ContainsFunc(found[1:], next.equal) { // keys may form a ring
				found = append(found, next)
			}
		}
	}
	return found[1:]
}

// through returns what key does to the child's rows when c happens to the parent's.
func (c cascade) through(key foreignKey) (next cascade, acts bool) {
	next = cascade{table: key.child, origins: map[string]string{}}
	for i, name := range key.referenced {
		if c.origins == nil {
			next.origins[key.columns[i]] = name
		} else if origin, known := c.origins[name]; known {
			next.origins[key.columns[i]] = origin
		}
	}
	if c.deleted && key.onDelete == cascades {
		next.deleted = true
		return next, true
	}
	next.changed = key.columns
	if c.deleted {
		return next, key.onDelete == setsNull
	}
	// A column without a name, as in a table that the user may not see, may be any.
	moves := slices.ContainsFunc(c.changed, func(name string) bool { return name == "" || slices.Contains(key.referenced, name) })
	return next, moves && key.onUpdate != restricts
}

func (c cascade) equal(other cascade) bool {
	return c.table == other.table && c.deleted == other.deleted && slices.Equal(c.changed, other.changed) && maps.Equal(c.origins, other.origins)
}

// images gives the rows of c's table, as far as the logged row's images tell. A column that cannot be read
// there is as unknown as any other: the fault is not this table's.
func (c cascade) images(logged []change.Image) []change.Image {
	images := make([]change.Image, len(logged))
	for i, image := range logged {
		images[i] = func(name string) (column.Value, error) {
			if origin, known := c.origins[name]; known {
				if v, err := image(origin); err == nil {
					return v, nil
				}
			}
			return column.Value{}, change.ErrUnknown
		}
	}
	return images
}
