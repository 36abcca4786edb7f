package fetch

import (
	"context"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/scope"
)

// What it takes to check a served value. Neither changes either tier.

// Reload waits for a permit that nobody else wants. The function that it returns must be called: it
// gives what the loader has for the key now, or nil if that cannot be told.
func (f *Fetcher) Reload(key copies.Key) (load func() *copies.Item, err error) {
	req := f.newRequest(caller{ctx: context.Background()}, verifying)
	f.detach(req)
	permit, err := f.permitBeforeLease(req, loadPermit{})
	if err != nil {
		return nil, err
	}
	return func() *copies.Item {
		m := newMiss(req, key)
		m.reason, m.began = verification, clock.Now()
		ended := make(chan loaded, 1)
		f.Tasks.Go(func() {
			f.load(req, permit, scope.Rules{AskRedis: !f.Table.OnlyCopy}, []*miss{m}, func(results []loaded) { ended <- results[0] })
		})
		result := <-ended
		if result.err != nil || result.outdated {
			return nil
		}
		return result.item
	}, nil
}

// Stored returns what the whole fleet would be served for a key without a load, or nil for nothing.
// sure is false if Redis cannot tell.
func (f *Fetcher) Stored(key copies.Key) (it *copies.Item, sure bool) {
	inside, _ := scope.Check(nil, scope.Rules{}, f.Fleet, nil) // inside nothing, so never refused
	defer inside.End()
	req := f.newRequest(caller{ctx: f.Tasks.Open, in: inside, rules: scope.Rules{AskRedis: true}}, looking)
	m := newMiss(req, key)
	m.Kind = copies.Detached
	defer f.Table.Join(&m.Flight).Withdraw()
	req.backend.Look(req.ctx, req, []*miss{m})
	switch o := m.outcome; {
	case o.state == answered:
		return o.answer.Item, o.answer.Err == nil
	case o.state == needsFilter && f.Fleet.Filtered && f.Fleet.Filter.Rejects(req.ctx, []string{key.Text})[0]:
		return f.passingNotFound(key), true
	default:
		return nil, o.state != interrupted
	}
}
