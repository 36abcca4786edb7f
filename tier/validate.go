package tier

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/bloom"
)

const (
	defaultL1TTL = 5 * time.Second
	defaultL2TTL = time.Hour
	maxKeepHot   = 1000
	century      = 100 * 365 * 24 * time.Hour
)

// withDefaults fills in what was left zero.
func (cfg Config[K, V]) withDefaults() Config[K, V] {
	cfg.L1TTL = cmp.Or(cfg.L1TTL, min(defaultL1TTL, cmp.Or(max(cfg.L2TTL, 0), Forever)))
	if cfg.NoLoader { // its values are to last exactly as long as they were given
		cfg.RefreshAfter, cfg.Jitter = cmp.Or(cfg.RefreshAfter, cfg.L2TTL), cmp.Or(cfg.Jitter, -1)
	} else {
		cfg.L2TTL = cmp.Or(cfg.L2TTL, max(defaultL2TTL, cfg.L1TTL, cfg.RefreshAfter))
	}
	cfg.RefreshAfter = cmp.Or(cfg.RefreshAfter, cfg.L1TTL)
	cfg.NotFoundTTL = cmp.Or(cfg.NotFoundTTL, min(10*time.Second, cfg.RefreshAfter))
	cfg.Jitter = cmp.Or(cfg.Jitter, 0.1)
	cfg.LoadTimeout = cmp.Or(cfg.LoadTimeout, 5*time.Second)
	cfg.MaxLoads = cmp.Or(cfg.MaxLoads, 32)
	if cfg.L1Bytes == 0 {
		cfg.L1Entries = cmp.Or(cfg.L1Entries, 10_000)
	}
	if cfg.Filter != nil {
		filter := *cfg.Filter
		filter.FalsePositive = cmp.Or(filter.FalsePositive, 0.01)
		filter.Rebuild = cmp.Or(filter.Rebuild, time.Hour)
		cfg.Filter = &filter
	}
	return cfg
}

// check refuses nonsense in a Config that has its defaults.
func (cfg *Config[K, V]) check() error {
	switch {
	case cfg.Name == "":
		return errors.New("a Name is required")
	case !validName.MatchString(cfg.Name):
		return errors.New("the Name must be at most 128 letters, digits, '_', '.' or '-'")
	case cfg.Load == nil && cfg.LoadMany == nil && !cfg.NoLoader:
		return errors.New("a loader is required: set Load or LoadMany, or NoLoader for a cache that Set and GetOrLoad fill")
	case cfg.Strong && cfg.ReplicaLag != 0:
		return errors.New("a Strong cache cannot have ReplicaLag, since a replica returns old values: load from the primary")
	case cfg.Strong && cfg.Fallback != nil:
		return errors.New("a Strong cache cannot have a Fallback, whose value may be old: handle the error where you call Get")
	}
	return cmp.Or(cfg.checkTimes(), cfg.checkLimits(), cfg.Filter.check())
}

// setting is a field of Config, and whether it is in use.
type setting struct {
	name string
	set  bool
}

func firstSet(settings ...setting) (name string) {
	if i := slices.IndexFunc(settings, func(s setting) bool { return s.set }); i >= 0 {
		return settings[i].name
	}
	return ""
}

func (cfg *Config[K, V]) checkLoader() error {
	if name := firstSet(
		setting{"Load", cfg.Load != nil}, setting{"LoadMany", cfg.LoadMany != nil}, setting{"Strong", cfg.Strong},
		setting{"Filter", cfg.Filter != nil}, setting{"KeepHot", cfg.KeepHot != 0}, setting{"VerifyRate", cfg.VerifyRate != 0},
	); cfg.NoLoader && name != "" {
		return fmt.Errorf("NoLoader and %s are both set, and the second is for a cache with a loader: choose one", name)
	}
	if cfg.NoLoader && cfg.Normalize != nil {
		return errors.New("NoLoader and Normalize are both set, and a change of spelling would strand the stored values: spell each key before you call the cache")
	}
	return nil
}

func (cfg *Config[K, V]) checkTimes() error {
	if err := cmp.Or(
		checkDuration("L2TTL", cfg.L2TTL, Forever), // first, since the default of L1TTL follows it
		checkDuration("L1TTL", cfg.L1TTL, century),
		checkDuration("RefreshAfter", cfg.RefreshAfter, Forever),
		checkDuration("WaitFresh", cfg.WaitFresh, Forever),
		checkDuration("RefreshAhead", cfg.RefreshAhead, century),
		checkDuration("NotFoundTTL", max(cfg.NotFoundTTL, 0), Forever),
		checkDuration("LoadTimeout", cfg.LoadTimeout, century),
		checkDuration("ReplicaLag", cfg.ReplicaLag, 24*time.Hour),
	); err != nil {
		return err
	}
	switch {
	case cfg.L2TTL == 0:
		return errors.New("NoLoader needs L2TTL: set it to how long a value is to last, such as 12*time.Hour, or tier.Forever")
	case cfg.L1TTL > cfg.L2TTL:
		return fmt.Errorf("L1TTL (%v) is above L2TTL (%v): lower the first or raise the second", cfg.L1TTL, cfg.L2TTL)
	case cfg.RefreshAfter > cfg.L2TTL:
		return fmt.Errorf("RefreshAfter (%v) is above L2TTL (%v): make them equal for values that are never stale", cfg.RefreshAfter, cfg.L2TTL)
	case cfg.NotFoundTTL > cfg.RefreshAfter:
		return fmt.Errorf("NotFoundTTL (%v) is above RefreshAfter (%v, by default L1TTL): lower it", cfg.NotFoundTTL, cfg.RefreshAfter)
	case cfg.RefreshAhead >= cfg.RefreshAfter:
		return fmt.Errorf("RefreshAhead (%v) must be below RefreshAfter (%v, by default L1TTL), or every read would refresh", cfg.RefreshAhead, cfg.RefreshAfter)
	case !(cfg.Jitter < 1):
		return fmt.Errorf("the Jitter (%v) must be a share below 1, such as 0.1 for 10%%", cfg.Jitter)
	}
	return nil
}

func (cfg *Config[K, V]) checkLimits() error {
	switch {
	case cfg.L1Entries < 0 || cfg.L1Bytes < 0:
		return errors.New("L1Entries and L1Bytes must not be negative")
	case cfg.L1Entries > 0 && cfg.L1Bytes > 0:
		return errors.New("L1Entries and L1Bytes are both set: choose one")
	case cfg.MaxLoads < 0:
		return fmt.Errorf("MaxLoads (%d) must not be negative", cfg.MaxLoads)
	case !(cfg.LoadRate >= 0) || math.IsInf(cfg.LoadRate, 1):
		return fmt.Errorf("LoadRate (%v) must be a number of loads a second, or 0 for no limit", cfg.LoadRate)
	case !(cfg.VerifyRate >= 0) || math.IsInf(cfg.VerifyRate, 1):
		return fmt.Errorf("VerifyRate (%v) must be a number of values a second, or 0 for none", cfg.VerifyRate)
	case cfg.OnMismatch != nil && cfg.VerifyRate == 0:
		return errors.New("OnMismatch is set but VerifyRate is 0, so it would never be called: set a rate, such as 10")
	case cfg.KeepHot < 0 || cfg.KeepHot > maxKeepHot:
		return fmt.Errorf("KeepHot (%d) must be between 0 and %d", cfg.KeepHot, maxKeepHot)
	}
	return nil
}

func (f *Filter[K]) check() error {
	switch {
	case f == nil:
		return nil
	case f.Keys == nil:
		return errors.New("Filter.Keys is required: it yields every key that exists")
	case f.Capacity <= 0:
		return errors.New("Filter.Capacity is required: the number of keys to make room for")
	case !(f.FalsePositive > 0 && f.FalsePositive < 1):
		return fmt.Errorf("Filter.FalsePositive (%v) must be between 0 and 1, such as 0.01 for 1%%", f.FalsePositive)
	case bloom.ShapeFor(f.Capacity, f.FalsePositive).Bits > bloom.MaxBits:
		return fmt.Errorf("Filter.Capacity (%d) needs a bitmap of over 256 MiB: lower it, or raise FalsePositive", f.Capacity)
	}
	return checkDuration("Filter.Rebuild", f.Rebuild, Forever)
}

// checkDuration lets zero pass, and catches a bare number that was meant to have a unit.
func checkDuration(name string, d, most time.Duration) error {
	switch {
	case d < 0:
		return fmt.Errorf("%s (%v) must not be negative", name, d)
	case d > 0 && d < time.Millisecond:
		return fmt.Errorf("%s (%v) is under a millisecond: give it a unit, such as time.Millisecond or time.Second", name, d)
	case d > most:
		return fmt.Errorf("%s must be at most %v", name, most)
	}
	return nil
}
