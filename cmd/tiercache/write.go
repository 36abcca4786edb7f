package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/keys"
)

func (a *app) deleteCommand() *cobra.Command {
	var tags []string
	cmd := &cobra.Command{
		Use:   "delete {CACHE KEY... | --tag TAG}",
		Short: "Invalidate keys, or every entry with a tag, on all instances",
		Long: `Invalidate keys, or the entries of every cache that carry a tag, in Redis and on all instances.
It honours the cache's Strong, ReplicaLag and Filter, as Delete and DeleteTags do.
A NoLoader value is gone for good.

With no KEY, or with - as the only KEY or TAG, they are read from standard input, one a line:
up to 1,000,000, in UTF-8 or in UTF-16 with a byte-order mark. Blank lines are skipped, and an empty input
deletes nothing. A line in quotes or with a tab is refused, as is a string with spaces around it; if that is meant,
pass it as an argument. All are checked before the first is deleted.` + keysHelp,
		Example: "  tiercache delete player 7 8\n  tiercache delete player < ids.txt\n  tiercache delete --tag guild:3 --tag guild:4",
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case len(tags) > 0 && len(args) > 0:
				return misuse("--tag applies to every cache, and takes no cache or key: repeat --tag for each tag")
			case len(tags) == 0 && (len(args) == 0 || len(args) == 1 && isTerminal(a.stdin)):
				return misuse("nothing to delete: write tiercache delete CACHE KEY..., or tiercache delete --tag TAG")
			}
			return refuseURLs(tags)
		},
		RunE: a.connected(func(ctx context.Context, c *connection, args []string) error {
			if len(tags) > 0 {
				return a.deleteTags(ctx, c, tags)
			}
			return a.deleteKeys(ctx, c, args[0], args[1:])
		}),
	}
	cmd.Flags().StringArrayVar(&tags, "tag", nil, "a `TAG` to delete; may be repeated")
	return cmd
}

func (a *app) deleteKeys(ctx context.Context, c *connection, cache string, typed []string) error {
	spec, err := c.cache(ctx, cache)
	if err != nil {
		return err
	}
	texts, err := a.items(ctx, typed, func(key string) (string, error) { return keys.Normalize(spec.Keys, key) })
	if err != nil {
		return err
	}
	if err := c.join(ctx); err != nil {
		return err
	}
	if err := inBatches(ctx, texts, "key", c.node.NewCache(spec).Delete); err != nil {
		return err
	}
	return a.print(deletedKeys{spec.Name, len(texts), spellingNote(spec)})
}

func (a *app) deleteTags(ctx context.Context, c *connection, typed []string) error {
	if _, err := c.caches(ctx); err != nil {
		return err
	}
	tags, err := a.items(ctx, typed, func(tag string) (string, error) { return tag, fleet.CheckTags([]string{tag}) })
	if err != nil {
		return err
	}
	if err := c.join(ctx); err != nil {
		return err
	}
	if err := inBatches(ctx, tags, "tag", c.node.DeleteTags); err != nil {
		return err
	}
	return a.print(deletedTags{len(tags)})
}

// inBatches stops at the first failure, where the library would defer the rest: this process will
// not be there to replay it.
func inBatches(ctx context.Context, items []string, noun string, write func(context.Context, ...string) error) error {
	done := 0
	for batch := range slices.Chunk(items, fleet.Batch) {
		if err := write(ctx, batch...); err != nil {
			return unconfirmed(fmt.Sprintf("%d of %s confirmed as deleted", done, count(len(items), noun)), err)
		}
		done += len(batch)
	}
	return nil
}

func (a *app) clearCommand() *cobra.Command {
	var discard bool
	cmd := &cobra.Command{
		Use:   "clear CACHE",
		Short: "Invalidate all of a cache's entries, on all instances",
		Long: `Invalidate all of a cache's entries, in Redis and on all instances, as Clear does.
Every key is then loaded again on its next read. The memory is freed as the entries expire or are replaced.

Nothing can load the values of a NoLoader cache again, so it is refused without --discard-values.`,
		Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *connection, args []string) error {
			return a.clear(ctx, c, args[0], discard)
		}),
	}
	cmd.Flags().BoolVar(&discard, "discard-values", false, "clear a NoLoader cache too, whose values are then gone for good")
	return cmd
}

func (a *app) clear(ctx context.Context, c *connection, cache string, discard bool) error {
	spec, err := c.cache(ctx, cache)
	if err != nil {
		return err
	}
	if spec.NoLoader && !discard {
		return misuse("%s has NoLoader, so nothing can load its values again, and it was not cleared: "+
			"to end them all for good, add --discard-values", words(spec.Name))
	}
	if err := c.join(ctx); err != nil {
		return err
	}
	if err := c.node.NewCache(spec).Clear(ctx); err != nil {
		return unconfirmed("the clear was not confirmed", err)
	}
	return a.print(cleared{spec.Name})
}

type deletedKeys struct {
	Cache string `json:"cache"`
	Keys  int    `json:"deleted_keys"`
	Note  string `json:"note,omitempty"`
}

func (d deletedKeys) String() string {
	text := "deleted " + count(d.Keys, "key") + " of " + words(d.Cache)
	if d.Note != "" {
		text += "\nnote: " + d.Note
	}
	return text
}

type deletedTags struct {
	Tags int `json:"deleted_tags"`
}

func (d deletedTags) String() string { return "deleted " + count(d.Tags, "tag") }

type cleared struct {
	Cache string `json:"cleared"`
}

func (c cleared) String() string { return "cleared " + words(c.Cache) }
