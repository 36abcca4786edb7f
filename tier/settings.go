package tier

import (
	"cmp"
	"reflect"
	"time"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/values"
	"github.com/tiercache/tiercache/l1"
)

const (
	defaultL1TTL = 5 * time.Second
	defaultL2TTL = time.Hour
	// derivedLife bounds how old a value can get through what its loader read unrecorded.
	derivedLife = time.Minute
)

// settings is a Config without its types.
type settings struct {
	copies.Lifetimes
	name                               string
	derived, noLoader, strong          bool
	waitFresh, loadTimeout, replicaLag time.Duration
	limits                             l1.Limits
	maxLoads, keepHot, version         int
	loadRate, verifyRate               float64
	codec                              codec.Codec
	filter                             *filterSettings
	has                                struct{ load, loadMany, normalize, tags, fallback, onMismatch bool }
}

type filterSettings struct {
	hasKeys       bool
	capacity      int
	falsePositive float64
	rebuild       time.Duration
}

func settingsOf[K comparable, V any](cfg *Config[K, V], derived bool) settings {
	s := settings{
		Lifetimes: copies.Lifetimes{
			L1TTL: cfg.L1TTL, L2TTL: cfg.L2TTL, RefreshAfter: cfg.RefreshAfter, RefreshAhead: cfg.RefreshAhead,
			NotFoundTTL: cfg.NotFoundTTL, Jitter: cfg.Jitter,
		},
		name: cfg.Name, derived: derived, noLoader: cfg.NoLoader, strong: cfg.Strong,
		waitFresh: cfg.WaitFresh, loadTimeout: cfg.LoadTimeout, replicaLag: cfg.ReplicaLag,
		limits:   l1.Limits{Entries: cfg.L1Entries, Bytes: cfg.L1Bytes},
		maxLoads: cfg.MaxLoads, keepHot: cfg.KeepHot, version: cfg.Version,
		loadRate: cfg.LoadRate, verifyRate: cfg.VerifyRate, codec: cfg.Codec,
	}
	s.has.load, s.has.loadMany, s.has.normalize = cfg.Load != nil, cfg.LoadMany != nil, cfg.Normalize != nil
	s.has.tags, s.has.fallback, s.has.onMismatch = cfg.Tags != nil, cfg.Fallback != nil, cfg.OnMismatch != nil
	if f := cfg.Filter; f != nil {
		s.filter = &filterSettings{hasKeys: f.Keys != nil, capacity: f.Capacity, falsePositive: f.FalsePositive, rebuild: f.Rebuild}
	}
	return s
}

// complete fills in what was left zero, and refuses nonsense.
func (s *settings) complete() error {
	if s.derived {
		if err := s.checkDerived(); err != nil {
			return err
		}
		life := cmp.Or(s.L1TTL, derivedLife)
		s.L1TTL, s.L2TTL, s.RefreshAfter, s.NotFoundTTL = min(life, century), life, life, life
	}
	s.setDefaults()
	return cmp.Or(s.checkLoader(), s.check())
}

func (s *settings) setDefaults() {
	s.L1TTL = cmp.Or(s.L1TTL, min(defaultL1TTL, cmp.Or(max(s.L2TTL, 0), Forever)))
	if s.noLoader { // its values are to last exactly as long as they were given
		s.RefreshAfter, s.Jitter = cmp.Or(s.RefreshAfter, s.L2TTL), cmp.Or(s.Jitter, -1)
	} else {
		s.L2TTL = cmp.Or(s.L2TTL, max(defaultL2TTL, s.L1TTL, s.RefreshAfter))
	}
	s.RecheckAfter = s.L1TTL
	s.RefreshAfter = cmp.Or(s.RefreshAfter, s.L1TTL)
	s.NotFoundTTL = cmp.Or(s.NotFoundTTL, min(10*time.Second, s.RefreshAfter))
	s.Jitter = cmp.Or(s.Jitter, 0.1)
	s.loadTimeout = cmp.Or(s.loadTimeout, 5*time.Second)
	s.maxLoads = cmp.Or(s.maxLoads, 32)
	if s.limits.Bytes == 0 {
		s.limits.Entries = cmp.Or(s.limits.Entries, 10_000)
	}
	if f := s.filter; f != nil {
		f.falsePositive, f.rebuild = cmp.Or(f.falsePositive, 0.01), cmp.Or(f.rebuild, time.Hour)
	}
}

func (s *settings) handlerOf(value reflect.Type) (*values.Handler, error) {
	if s.derived {
		return values.Unencoded(value), nil
	}
	return values.For(value, s.codec, s.version)
}
