package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/l2"
)

// needs lists what the library and this command send.
func (c *connection) needs(specs []fleet.Spec) l2.Needs {
	needs := append(c.store.Needs(), []string{"hvals", c.prefix + ":#caches"})
	if len(specs) == 0 {
		specs = []fleet.Spec{{Name: "cache", Filtered: true}}
	}
	for _, spec := range specs {
		needs = append(needs, c.store.NeedsOf(spec.Name, spec.Filtered)...)
	}
	if c.store.Clustered() {
		needs = append(needs, []string{"cluster", "shards"})
	}
	return needs
}

// checkPermissions asks the server what it would refuse, and runs none of it.
func (c *connection) checkPermissions(ctx context.Context, master *redis.Client, specs []fleet.Spec) verdict {
	needs := c.needs(specs)
	missing, err := needs.RefusedBy(ctx, master)
	// go-redis falls back on CLUSTER SLOTS, so either will do.
	if i := slices.IndexFunc(missing, func(need []string) bool { return need[0] == "cluster" }); i >= 0 {
		if also, err := (l2.Needs{{"cluster", "slots"}}).RefusedBy(ctx, master); err == nil && len(also) == 0 {
			missing = slices.Delete(missing, i, i+1)
		}
	}
	switch {
	case redis.IsPermissionError(err), redis.HasErrorPrefix(err, "unknown command"):
		return fail("scripts are refused: "+cause(err), c.store.Remedy(needs))
	case err != nil:
		return unchecked("the server cannot tell what it would refuse: "+cause(err), c.store.Remedy(needs))
	case len(missing) == 0:
		return ok(fmt.Sprintf("this user may run the %d commands that the caches need", len(needs.Names())))
	}
	return fail("refused under the prefix "+c.prefix+": "+strings.ToUpper(strings.Join(missing.Names(), " ")), c.store.Remedy(missing))
}
