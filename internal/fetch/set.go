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
func (f *Fetcher) Set(ctx context.Context, key copies.Key, value any) error {
	f.awaitFill(ctx, key) // which would count as a change during the Set
	flight := f.Table.Join(&copies.Flight{Key: key, Kind: copies.Private})
	defer flight.Withdraw()
	l := f.prepare(key, value)
	stamp := f.Table.Judge.Terms().Stamp // first, so that the Clear of a bypass that is not known yet voids it
	if now := clock.Now(); !l.cacheable() || f.Table.Judge.BypassLeft() > 0 || f.Table.Judge.MarkEnd(now, l.item.Tags()) > now {
		return errors.Join(l.err, f.Fleet.Delete(ctx, key.Text))
	}
	f.Table.LimitSet(l.item, f.Fleet.ReplicaLag)
	return f.Fleet.Set(ctx, key.Text, f.storable(ctx, flight, &l, stamp))
}

// Put is Set for a NoLoader cache: it stores the value, or returns an error and deletes nothing.
func (f *Fetcher) Put(ctx context.Context, key copies.Key, value any) (err error) {
	const tries = 3
	var last fleet.OvertakenError
	for range tries {
		if err = f.putOnce(ctx, key, value, last.At); !errors.As(err, &last) {
			break
		}
	}
	return err
}

func (f *Fetcher) putOnce(ctx context.Context, key copies.Key, value any, after clock.Time) error {
	if err := f.Fleet.ReadyToPut(ctx, key.Text); err != nil {
		return err
	}
	flight := f.Table.Join(&copies.Flight{Key: key, Kind: copies.Private})
	defer flight.Withdraw()
	l := f.prepare(key, value)
	switch {
	case l.err != nil:
		return l.err
	case !l.cacheable(): // its ExpiresAt has passed
		return f.Fleet.Delete(ctx, key.Text)
	}
	stored := f.storable(ctx, flight, &l, f.Table.Judge.Stamp())
	stored.After = after
	return f.Fleet.Put(ctx, key.Text, stored)
}

func (f *Fetcher) storable(ctx context.Context, flight *copies.Flight, l *loaded, stamp l2.Stamp) *fleet.Value {
	value := &fleet.Value{Tasks: f.Tasks, Install: func() bool {
		f.Table.Keep(l.item, clock.Now())
		return f.Table.InstallSet(flight, l.item)
	}}
	if f.shared != nil {
		value.Record = f.shared.recordOf(l, stamp)
		f.shared.warnOfSize(ctx, &value.Record)
	}
	return value
}
