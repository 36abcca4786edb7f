package tier

import "github.com/tiercache/tiercache/internal/traits"

// carrier is the unexported name under which Cache embeds its traits.
type carrier = traits.Carrier

func (cfg *Config[K, V]) traits(client *Client) carrier {
	return traits.Carry(traits.Traits{NoLoader: cfg.NoLoader, Log: client.node.Log})
}
