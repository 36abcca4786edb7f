package tier

import (
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/traits"
)

// newHome returns what the feeds know of a Client.
func newHome(rdb redis.UniversalClient, prefix string, node *fleet.Node) *traits.Home {
	home := &traits.Home{Redis: rdb, Prefix: prefix}
	if node.Remote != nil {
		home.Link = node.Remote
	}
	return home
}
