// Package traits tells the packages around tier what kind of cache they were given, without a public method.
package traits

import "log/slog"

// Traits is what a cache says of itself. The zero value is that of a cache with a loader.
type Traits struct {
	NoLoader   bool         // nothing can bring its values back
	Derived    bool         // its invalidations stay on this instance
	Normalized bool         // it has Normalize
	Log        *slog.Logger // its Client's
	Home       *Home        // nil if it is no tier.Cache
}

// Carrier gives its traits to the cache that embeds it, and to whatever embeds that cache.
type Carrier struct{ traits Traits }

// Carry returns a Carrier.
func Carry(t Traits) Carrier { return Carrier{t} }

func (c *Carrier) carried() Traits { return c.traits }

// Of returns a cache's traits, or the zero ones if it has no Carrier.
func Of(cache any) Traits {
	if c, ok := cache.(interface{ carried() Traits }); ok {
		return c.carried()
	}
	return Traits{}
}
