package change

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/internal/traits"
)

// homes returns the Clients of the rules' caches, as far as those tell.
func (s *Rules) homes() (homes []*traits.Home) {
	for _, cache := range s.steps {
		if home := cache.traits().Home; home != nil && !slices.Contains(homes, home) {
			homes = append(homes, home)
		}
	}
	return homes
}

// Fleet returns the Redis and the prefix of the first cache that has both; failing that, nil and any cache's prefix.
func (s *Rules) Fleet() (_ redis.UniversalClient, prefix string) {
	for _, home := range s.homes() {
		if home.Redis != nil {
			return home.Redis, home.Prefix
		}
		prefix = cmp.Or(prefix, home.Prefix)
	}
	return nil, prefix
}

// LocalOnly reports whether a cache hears no other instance, so that this one must read every change itself.
func (s *Rules) LocalOnly() bool {
	return slices.ContainsFunc(s.homes(), func(home *traits.Home) bool { return home.Redis == nil })
}

// Away returns why the caches cannot reach Redis, or nil.
func (s *Rules) Away() error { return s.eachLink(traits.Link.Away) }

// ApplyLogs returns once this instance's caches have applied every invalidation that Redis had before the call.
func (s *Rules) ApplyLogs(ctx context.Context) error {
	return s.eachLink(func(link traits.Link) error { return link.ApplyLogs(ctx) })
}

func (s *Rules) eachLink(use func(traits.Link) error) error {
	for _, home := range s.homes() {
		if home.Link == nil {
			continue
		}
		if err := use(home.Link); err != nil {
			return err
		}
	}
	return nil
}

// WhileOpen returns a context that also ends when a cache's Client begins to close, with tier.ErrClosed as its
// cause. That Close then waits for done, so the caches and their Redis outlast the reader.
func (s *Rules) WhileOpen(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	finished := make(chan struct{})
	forget := s.beforeClose(func(closing context.Context) {
		cancel(tasks.ErrClosed)
		_ = tasks.Await(closing, finished) // Close reports the end of its own context
	})
	return ctx, func() {
		cancel(nil)
		close(finished)
		forget()
	}
}

func (s *Rules) beforeClose(leave func(context.Context)) (forget func()) {
	var forgets []func()
	for _, home := range s.homes() {
		forgets = append(forgets, home.BeforeClose(leave))
	}
	return func() {
		for _, forget := range forgets {
			forget()
		}
	}
}

// IsClosed reports whether err says that a cache has been closed, which no retry will help.
func IsClosed(err error) bool { return errors.Is(err, tasks.ErrClosed) }
