package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/l2"
)

// DeleteTags voids the entries that carry any of the tags, in every cache and everywhere.
func (n *Node) DeleteTags(ctx context.Context, tags ...string) (err error) {
	if err := CheckTags(tags); err != nil {
		return err
	}
	for batch := range slices.Chunk(tags, Batch) {
		err = worse(err, n.apply(ctx, n.destination, n.tagChange(batch)))
	}
	return err
}

// tagChange is to be applied at once.
func (n *Node) tagChange(tags []string) change {
	targets := make([]l2.Target, len(tags))
	for i, tag := range tags {
		targets[i] = l2.TagTarget(tag)
	}
	n.sweepBeforeForgetting(len(tags))
	return change{targets: targets, voids: n.allCaches()}
}

// OwnTags returns tags that share no memory with the caller's.
func OwnTags(tags []string) []string {
	own := make([]string, len(tags))
	for i, tag := range tags {
		own[i] = strings.Clone(tag)
	}
	return own
}

// CheckTags refuses a tag that no entry could carry.
func CheckTags(tags []string) error {
	for _, tag := range tags {
		if len(tag) > l2.MaxTagLen {
			return fmt.Errorf("tier: the tag %.40q... has %d bytes and the limit is %d: use an id or a hash of it", tag, len(tag), l2.MaxTagLen)
		}
	}
	return nil
}

func (n *Node) taggedWithoutLoader() []*Cache {
	return slices.DeleteFunc(n.allCaches(), func(c *Cache) bool { return !c.Tagged || !c.NoLoader })
}

// sweepBeforeForgetting comes before tags are deleted. The ledger forgets a deletion by voiding every
// copy that it has not judged since, and on a node that is alone nothing else has a NoLoader value.
func (n *Node) sweepBeforeForgetting(tags int) {
	if n.Remote != nil {
		return
	}
	n.sweeping.Lock()
	defer n.sweeping.Unlock()
	if n.unswept += tags; n.unswept >= l2.MaxTagRecords/4 {
		n.unswept = 0
		for _, c := range n.taggedWithoutLoader() {
			c.hook.Sweep()
		}
	}
}

// Accepts reports whether a record in Redis has outlived every Clear and tag deletion. addedTags are
// those that it would have been given today. Redis is asked only about a NoLoader value from before the
// deletions that the ledger has.
func (c *Cache) Accepts(ctx context.Context, r *l2.Record, addedTags []string) (bool, error) {
	tags := append(slices.Clip(r.Tags), addedTags...)
	standing := c.Judge.Standing(r.Stamp, tags)
	if standing != validity.BelowFloor {
		return standing == validity.Current, nil
	}
	last, forgotten, err := c.node.Remote.Store.TagsDeleted(ctx, tags)
	if len(r.Tags) == 0 { // what is forgotten was deleted before the cache had Tags
		forgotten = 0
	}
	return err == nil && r.Stamp.Counter >= max(last, forgotten), err
}
