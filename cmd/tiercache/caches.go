package main

import (
	"context"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/tier"
)

func (a *app) cachesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "caches",
		Short: "List the known caches, with their settings and state",
		Long: `List the caches that instances have opened under the prefix, with their settings and state.
Where instances differ, as during a deploy, the settings are those of the last to report.
LOADER is NoLoader for a cache whose values nothing can load again.
Derived caches keep nothing in Redis, and are not listed. In JSON, a lifetime of Forever is -1.`,
		Args: arguments(0, 0),
		RunE: a.connected(a.listCaches),
	}
}

func (a *app) listCaches(ctx context.Context, c *connection, _ []string) error {
	specs, err := c.caches(ctx)
	if err != nil {
		return err
	}
	bypasses, err := c.bypasses(ctx)
	if err != nil {
		return unavailable(err)
	}
	list := make(cacheList, len(specs))
	for i, spec := range specs {
		list[i] = describeCache(spec)
		list[i].Bypass = bypasses[spec.Name]
	}
	if !a.json {
		return a.print(list)
	}
	for _, cache := range list {
		if err := a.print(cache); err != nil {
			return err
		}
	}
	return nil
}

type knownCache struct {
	Name       string `json:"cache"`
	Keys       string `json:"keys"`
	Codec      string `json:"codec"`
	Strong     bool   `json:"strong"`
	ReplicaLag millis `json:"replica_lag_ms"`
	Filter     bool   `json:"filter"`
	Tags       bool   `json:"tags"`
	NoLoader   bool   `json:"no_loader"`
	Bypass     millis `json:"bypass_ms"` // what is left of one

	// Earlier releases do not register these.
	L1TTL        millis  `json:"l1_ttl_ms,omitempty"`
	L2TTL        millis  `json:"l2_ttl_ms,omitempty"`
	RefreshAfter millis  `json:"refresh_after_ms,omitempty"`
	Version      int     `json:"version,omitempty"`
	Normalize    bool    `json:"normalize,omitempty"`
	VerifyRate   float64 `json:"verify_rate,omitempty"`
}

func describeCache(spec fleet.Spec) knownCache {
	return knownCache{
		Name: spec.Name, Keys: spec.Keys, Codec: spec.Codec,
		Strong: spec.Strong, ReplicaLag: millis(spec.ReplicaLag.Milliseconds()), Filter: spec.Filtered, Tags: spec.Tagged,
		L1TTL: lifetime(spec.L1TTL), L2TTL: lifetime(spec.L2TTL), RefreshAfter: lifetime(spec.RefreshAfter),
		Version: spec.Version, NoLoader: spec.NoLoader, Normalize: spec.Normalized, VerifyRate: spec.VerifyRate,
	}
}

// forever stands for tier.Forever, whose milliseconds would read as 292 years.
const forever millis = -1

func lifetime(d time.Duration) millis {
	if d == tier.Forever {
		return forever
	}
	return millis(d.Milliseconds())
}

// String is a row of cacheList.
func (k knownCache) String() string {
	var settings []string
	add := func(set bool, text ...any) {
		if set {
			settings = append(settings, fmt.Sprint(text...))
		}
	}
	add(k.L1TTL != 0, "L1TTL=", k.L1TTL)
	add(k.RefreshAfter != k.L1TTL, "RefreshAfter=", k.RefreshAfter)
	add(k.L2TTL != 0, "L2TTL=", k.L2TTL)
	add(k.Version != 0, "Version=", k.Version)
	add(k.Normalize, "Normalize")
	add(k.VerifyRate > 0, "VerifyRate=", k.VerifyRate)
	add(k.Strong, "Strong")
	add(k.ReplicaLag > 0, "ReplicaLag=", k.ReplicaLag)
	add(k.Filter, "Filter")
	add(k.Tags, "Tags")
	add(len(settings) == 0, "-")
	loader, state := "yes", "on"
	if k.NoLoader {
		loader = "NoLoader"
	}
	if k.Bypass > 0 {
		state = "bypassed for " + k.Bypass.inSeconds()
	}
	return strings.Join([]string{words(k.Name), loader, words(k.Keys), words(k.Codec), state, strings.Join(settings, " ")}, "\t")
}

type cacheList []knownCache

func (l cacheList) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "CACHE\tLOADER\tKEYS\tCODEC\tSTATE\tSETTINGS")
	for _, cache := range l {
		fmt.Fprint(table, "\n", cache)
	}
	_ = table.Flush() // a Builder cannot fail
	return text.String()
}
