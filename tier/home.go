package tier

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/traits"
)

// newHome returns what the feeds know of a Client.
func newHome(rdb redis.UniversalClient, prefix string, c *Client) *traits.Home {
	home := &traits.Home{Redis: rdb, Prefix: prefix}
	home.Update = func(ctx context.Context, write func(context.Context) error) error { return c.Update(ctx, write) }
	if c.node.Remote != nil {
		home.Link = c.node.Remote
	}
	return home
}
