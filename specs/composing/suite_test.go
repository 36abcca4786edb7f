// What is built from several rows: nested loaders, Updates of many keys, derived values and watches.
package composing_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

func TestMain(m *testing.M) { Main(m) }

func TestComposing(t *testing.T) { RunInVirtualTime(t, "Composing") }

// ctx is for calls whose context is not what the spec is about.
var ctx = context.Background()

var errDatabase = errors.New("the database is down")

type (
	cache  = tier.Cache[string, int]
	loader = func(context.Context, string) (int, error)
	adder  = func(*Server, string, loader, ...func(*WalletConfig)) *cache // cacheOn or derivedOn
)

// bounded is for a call that must not wait for ever.
func bounded() context.Context {
	limited, cancel := context.WithTimeout(ctx, 3*Patience)
	DeferCleanup(cancel)
	return limited
}

// cacheOn adds an ordinary cache, whose TTLs are too long to be the cure for a wrong value.
func cacheOn(s *Server, name string, load loader, settings ...func(*WalletConfig)) *cache {
	GinkgoHelper()
	return CacheOf(s, nil, append(settings, func(cfg *WalletConfig) { cfg.Name, cfg.Load = name, load })...)
}

// derivedOn adds a derived cache.
func derivedOn(s *Server, name string, load loader, settings ...func(*WalletConfig)) *cache {
	GinkgoHelper()
	cfg := WalletConfig{Name: name, Load: load, LoadTimeout: time.Minute}
	for _, set := range settings {
		set(&cfg)
	}
	return Must(tier.Derive(s.Client, cfg))
}

// sumOf loads a key such as "ann+bob" from another cache. A missing row counts for nothing.
func sumOf(source *cache) loader {
	return func(ctx context.Context, ids string) (sum int, err error) {
		rows, err := source.GetMany(ctx, strings.Split(ids, "+"))
		for _, gold := range rows {
			sum += gold
		}
		return sum, err
	}
}

// reading reads a key each time that it is polled.
func reading(c *cache, key string) func() (int, error) {
	return func() (int, error) { return c.Get(ctx, key) }
}

func loadsOf(c *cache) int { return int(c.Stats().Loads) }

func maxLoads(n int) func(*WalletConfig) { return func(cfg *WalletConfig) { cfg.MaxLoads = n } }

// timed returns how long a call took.
func timed(call func()) time.Duration {
	began := time.Now()
	call()
	return time.Since(began)
}

// pause lets a spec stop a loader or a write at a chosen point, the first time that it gets there.
type pause struct{ reached, resume chan struct{} }

func newPause() pause { return pause{make(chan struct{}, 1), make(chan struct{})} }

func (p pause) here(ctx context.Context) {
	select {
	case p.reached <- struct{}{}:
	default:
	}
	select {
	case <-p.resume:
	case <-ctx.Done():
	}
}
