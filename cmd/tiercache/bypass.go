package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/l2"
)

func (a *app) bypassCommand() *cobra.Command {
	var (
		span time.Duration
		off  bool
	)
	cmd := &cobra.Command{
		Use:   "bypass CACHE {--for DURATION | --off}",
		Short: "Switch a cache off for a while, on all instances",
		Long: `Have every instance, also one that starts later, answer a cache's reads from the loader, as Bypass does.
The database then takes all those reads, within MaxLoads and LoadRate. Writes still lock and invalidate.

It ends by itself, and nothing that was cached before is served afterwards. A second bypass replaces the first.
A cache with NoLoader cannot be bypassed.`,
		Example: "  tiercache bypass player --for 10m\n  tiercache bypass player --off",
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case cmd.Flags().Changed("for") == off:
				return misuse("give either --for, such as --for 10m, or --off")
			case !off && (span < time.Second || span > fleet.MaxBypass):
				return misuse("--for must be from 1s to %.0fh, not %v; --off ends a bypass", fleet.MaxBypass.Hours(), span)
			}
			return arguments(1, 1)(cmd, args)
		},
		RunE: a.connected(func(ctx context.Context, c *connection, args []string) error {
			return a.bypass(ctx, c, args[0], span)
		}),
	}
	cmd.Flags().DurationVar(&span, "for", 0, "the `DURATION` of the bypass, from 1s to 24h")
	cmd.Flags().BoolVar(&off, "off", false, "end the bypass now")
	return cmd
}

func (a *app) bypass(ctx context.Context, c *connection, cache string, span time.Duration) error {
	spec, err := c.cache(ctx, cache)
	if err != nil {
		return err
	}
	if spec.NoLoader {
		return misuse("%s has NoLoader, so it cannot be bypassed: nothing else has its values", words(spec.Name))
	}
	if err := c.join(ctx); err != nil {
		return err
	}
	if err := c.node.NewCache(spec).Bypass(ctx, span); err != nil {
		return unconfirmed("the change was not confirmed", err)
	}
	return a.print(bypassed{spec.Name, millis(span.Milliseconds())})
}

type bypassed struct {
	Cache string `json:"cache"`
	Left  millis `json:"bypass_ms"`
}

func (b bypassed) String() string {
	if b.Left == 0 {
		return words(b.Cache) + " is not bypassed"
	}
	return words(b.Cache) + " is bypassed for " + b.Left.inSeconds()
}

// bypasses returns what is left of each bypass in force, by cache. Unlike join, it writes nothing.
func (c *connection) bypasses(ctx context.Context) (map[string]millis, error) {
	key := c.store.ControlKey()
	var master redis.Cmdable = c.client
	if cluster, ok := c.client.(*redis.ClusterClient); ok {
		var err error
		if master, err = cluster.MasterForKey(ctx, key); err != nil { // for its clock
			return nil, err
		}
	}
	// Only tags score above zero.
	records, err := c.client.ZRangeByScore(ctx, key, &redis.ZRangeBy{Min: "-inf", Max: "0"}).Result()
	if err != nil {
		return nil, err
	}
	now, err := master.Time(ctx).Result()
	if err != nil {
		return nil, err
	}
	left := map[string]millis{}
	for _, record := range slices.Sorted(slices.Values(records)) { // a cache's latest sorts last
		if cache, end, ok := validity.ParseBypass(l2.Target(record)); ok {
			left[cache] = between(l2.Time(now.UnixMicro()), end)
		}
	}
	maps.DeleteFunc(left, func(_ string, m millis) bool { return m == 0 })
	return left, nil
}

func checkBypasses(left map[string]millis, err error) verdict {
	switch {
	case err != nil:
		return unchecked("cannot read the control record: "+cause(err), "")
	case len(left) == 0:
		return ok("no cache is bypassed")
	}
	var each []string
	for _, cache := range slices.Sorted(maps.Keys(left)) {
		each = append(each, bypassed{cache, left[cache]}.String())
	}
	return warn(strings.Join(each, ", ")+": the database takes those reads", "wait, or end it with tiercache bypass CACHE --off")
}
