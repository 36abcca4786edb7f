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
	maxKeepHot = 1000
	century    = 100 * 365 * 24 * time.Hour
)

// check refuses nonsense in settings that have their defaults.
func (s *settings) check() error {
	switch {
	case s.name == "":
		return errors.New("a Name is required")
	case !validName.MatchString(s.name):
		return errors.New("the Name must be at most 128 letters, digits, '_', '.' or '-'")
	case !s.has.load && !s.has.loadMany && !s.noLoader:
		return errors.New("a loader is required: set Load or LoadMany, or NoLoader for a cache that Set and GetOrLoad fill")
	case s.strong && s.replicaLag != 0:
		return errors.New("a Strong cache cannot have ReplicaLag, since a replica returns old values: load from the primary")
	case s.strong && s.has.fallback:
		return errors.New("a Strong cache cannot have a Fallback, whose value may be old: handle the error where you call Get")
	}
	return cmp.Or(s.checkTimes(), s.checkLimits(), s.filter.check())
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

func (s *settings) checkLoader() error {
	if name := firstSet(
		setting{"Load", s.has.load}, setting{"LoadMany", s.has.loadMany}, setting{"Strong", s.strong},
		setting{"Filter", s.filter != nil}, setting{"KeepHot", s.keepHot != 0}, setting{"VerifyRate", s.verifyRate != 0},
	); s.noLoader && name != "" {
		return fmt.Errorf("NoLoader and %s are both set, and the second is for a cache with a loader: choose one", name)
	}
	if s.noLoader && s.has.normalize {
		return errors.New("NoLoader and Normalize are both set, and a change of spelling would strand the stored values: spell each key before you call the cache")
	}
	return nil
}

func (s *settings) checkTimes() error {
	if err := cmp.Or(
		checkDuration("L2TTL", s.L2TTL, Forever), // first, since the default of L1TTL follows it
		checkDuration("L1TTL", s.L1TTL, century),
		checkDuration("RefreshAfter", s.RefreshAfter, Forever),
		checkDuration("WaitFresh", s.waitFresh, Forever),
		checkDuration("RefreshAhead", s.RefreshAhead, century),
		checkDuration("NotFoundTTL", max(s.NotFoundTTL, 0), Forever),
		checkDuration("LoadTimeout", s.loadTimeout, century),
		checkDuration("ReplicaLag", s.replicaLag, 24*time.Hour),
	); err != nil {
		return err
	}
	switch {
	case s.L2TTL == 0:
		return errors.New("NoLoader needs L2TTL: set it to how long a value is to last, such as 12*time.Hour, or tier.Forever")
	case s.L1TTL > s.L2TTL:
		return fmt.Errorf("L1TTL (%v) is above L2TTL (%v): lower the first or raise the second", s.L1TTL, s.L2TTL)
	case s.RefreshAfter > s.L2TTL:
		return fmt.Errorf("RefreshAfter (%v) is above L2TTL (%v): make them equal for values that are never stale", s.RefreshAfter, s.L2TTL)
	case s.NotFoundTTL > s.RefreshAfter:
		return fmt.Errorf("NotFoundTTL (%v) is above RefreshAfter (%v, by default L1TTL): lower it", s.NotFoundTTL, s.RefreshAfter)
	case s.RefreshAhead >= s.RefreshAfter:
		return fmt.Errorf("RefreshAhead (%v) must be below RefreshAfter (%v, by default L1TTL), or every read would refresh", s.RefreshAhead, s.RefreshAfter)
	case !(s.Jitter < 1):
		return fmt.Errorf("the Jitter (%v) must be a share below 1, such as 0.1 for 10%%", s.Jitter)
	}
	return nil
}

func (s *settings) checkLimits() error {
	switch {
	case s.limits.Entries < 0 || s.limits.Bytes < 0:
		return errors.New("L1Entries and L1Bytes must not be negative")
	case s.limits.Entries > 0 && s.limits.Bytes > 0:
		return errors.New("L1Entries and L1Bytes are both set: choose one")
	case s.maxLoads < 0:
		return fmt.Errorf("MaxLoads (%d) must not be negative", s.maxLoads)
	case !(s.loadRate >= 0) || math.IsInf(s.loadRate, 1):
		return fmt.Errorf("LoadRate (%v) must be a number of loads a second, or 0 for no limit", s.loadRate)
	case !(s.verifyRate >= 0) || math.IsInf(s.verifyRate, 1):
		return fmt.Errorf("VerifyRate (%v) must be a number of values a second, or 0 for none", s.verifyRate)
	case s.has.onMismatch && s.verifyRate == 0:
		return errors.New("OnMismatch is set but VerifyRate is 0, so it would never be called: set a rate, such as 10")
	case s.keepHot < 0 || s.keepHot > maxKeepHot:
		return fmt.Errorf("KeepHot (%d) must be between 0 and %d", s.keepHot, maxKeepHot)
	}
	return nil
}

func (f *filterSettings) check() error {
	switch {
	case f == nil:
		return nil
	case !f.hasKeys:
		return errors.New("Filter.Keys is required: it yields every key that exists")
	case f.capacity <= 0:
		return errors.New("Filter.Capacity is required: the number of keys to make room for")
	case !(f.falsePositive > 0 && f.falsePositive < 1):
		return fmt.Errorf("Filter.FalsePositive (%v) must be between 0 and 1, such as 0.01 for 1%%", f.falsePositive)
	case bloom.ShapeFor(f.capacity, f.falsePositive).Bits > bloom.MaxBits:
		return fmt.Errorf("Filter.Capacity (%d) needs a bitmap of over 256 MiB: lower it, or raise FalsePositive", f.capacity)
	}
	return checkDuration("Filter.Rebuild", f.rebuild, Forever)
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

func (s *settings) checkDerived() error {
	if name := firstSet(
		setting{"L2TTL", s.L2TTL != 0}, setting{"RefreshAfter", s.RefreshAfter != 0}, setting{"WaitFresh", s.waitFresh != 0},
		setting{"RefreshAhead", s.RefreshAhead != 0}, setting{"NotFoundTTL", s.NotFoundTTL != 0}, setting{"Codec", s.codec != nil},
		setting{"Version", s.version != 0}, setting{"Strong", s.strong}, setting{"ReplicaLag", s.replicaLag != 0},
		setting{"Tags", s.has.tags}, setting{"Filter", s.filter != nil}, setting{"L1Bytes", s.limits.Bytes != 0},
		setting{"LoadMany", s.has.loadMany}, setting{"NoLoader", s.noLoader}, setting{"VerifyRate", s.verifyRate != 0},
	); name != "" {
		return fmt.Errorf("a derived cache cannot have %s: its values are computed one by one, never stored in Redis, and follow the settings of their sources", name)
	}
	if !s.has.load {
		return errors.New("a derived cache needs Load, which computes a value from other caches")
	}
	return nil
}
