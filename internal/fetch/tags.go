package fetch

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

// tagsOf asks Config.Tags, and refuses what no record could carry.
func (f *Fetcher) tagsOf(key copies.Key, value any) (tags []string, err error) {
	defer tasks.Recover("Tags", &err)
	tags = f.Tags(key, value)
	if len(tags) > l2.MaxTags {
		return nil, fmt.Errorf("tier: cache %q: a value has %d tags and the limit is %d: use fewer, wider tags", f.Fleet.Name, len(tags), l2.MaxTags)
	}
	return tags, fleet.CheckTags(tags)
}

// tagsOfMissing are those that a key alone gives. If Config.Tags cannot do without a value, any tag may be the row's.
func (f *Fetcher) tagsOfMissing(key copies.Key) []string {
	blank := f.Table.Value(f.Table.NewItem(key))
	if v := reflect.ValueOf(blank).Elem(); v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
	}
	tags, err := f.tagsOf(key, blank)
	if err != nil {
		return []string{validity.AnyTag}
	}
	return tags
}

// retag adds to an item from Redis the tags that it would be given today, and returns them.
func (f *Fetcher) retag(key copies.Key, it *copies.Item) (added []string) {
	if f.Tags == nil {
		return nil
	}
	var today []string
	if it.NotFound {
		today = f.tagsOfMissing(key)
	} else if tags, err := f.tagsOf(key, f.Table.Value(it)); err == nil { // else its stored tags are all that is known
		today = tags
	}
	stored := it.Tags()
	if slices.Equal(today, stored) {
		return nil
	}
	for _, tag := range today {
		if !slices.Contains(stored, tag) {
			added = append(added, tag)
		}
	}
	it.Extra = &copies.Extra{Tags: slices.Concat(stored, fleet.OwnTags(added))}
	return added
}

func storedTags(tags []string) []string {
	if slices.Contains(tags, validity.AnyTag) {
		return nil
	}
	return tags
}
