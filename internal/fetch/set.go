package fetch

import (
	"context"
	"errors"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/l2"
)

// Set stores a value that could also be loaded. One that cannot be stored still deletes the old value.
func (f *Fetcher[K, V]) Set(ctx context.Context, key K, text string, value V) error {
	flight := f.Table.Join(&copies.Flight[K, V]{Key: key, Text: text, Kind: copies.Private})
	defer flight.Withdraw()
	l := f.Prepare(key, text, value)
	stamp := f.Table.Judge.Terms().Stamp // first, so that the Clear of a bypass that is not known yet voids it
	if !l.cacheable() || f.Table.Judge.BypassLeft() > 0 {
		return errors.Join(l.Err, f.Fleet.Delete(ctx, text))
	}
	f.Table.LimitSet(&l.Entry.Item, f.Fleet.ReplicaLag)
	return f.Fleet.Set(ctx, text, f.storable(ctx, flight, &l, stamp))
}

// Put is Set for a NoLoader cache: it stores the value, or returns an error and deletes nothing.
func (f *Fetcher[K, V]) Put(ctx context.Context, key K, text string, value V) error {
	if err := f.Fleet.ReadyToPut(ctx, text); err != nil {
		return err
	}
	flight := f.Table.Join(&copies.Flight[K, V]{Key: key, Text: text, Kind: copies.Private})
	defer flight.Withdraw()
	l := f.Prepare(key, text, value)
	switch {
	case l.Err != nil:
		return l.Err
	case !l.cacheable(): // its ExpiresAt has passed
		return f.Fleet.Delete(ctx, text)
	}
	return f.Fleet.Put(ctx, text, f.storable(ctx, flight, &l, f.Table.Judge.Terms().Stamp))
}

func (f *Fetcher[K, V]) storable(ctx context.Context, flight *copies.Flight[K, V], l *Loaded[K, V], stamp l2.Stamp) *fleet.Value {
	value := &fleet.Value{Tasks: f.Tasks, Install: func() bool {
		f.Table.Keep(&l.Entry.Item, clock.Now())
		return f.Table.InstallSet(flight, l.Entry)
	}}
	if shared, ok := f.backend.(*redis[K, V]); ok {
		value.Record = shared.recordOf(l, stamp)
		shared.warnOfSize(ctx, &value.Record)
	}
	return value
}
