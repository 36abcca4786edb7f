package l2

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/tasks"
)

// trip is one round trip. Its results may be read once done is closed, and only if err is nil.
type trip struct {
	keys   []string
	calls  []*call
	size   int
	merged int // keys that were added to its calls
	large  int // the size of the value that it must allow time for, if any

	done   chan struct{} // nil if its caller makes it
	err    error
	values []any // for each key: a string, or nil
	behind error // ErrBehind, if the entries read must not be used
}

func newTrip(calls ...*call) *trip { return &trip{calls: calls, done: make(chan struct{})} }

// wait returns the trip's error, or ctx's.
func (t *trip) wait(ctx context.Context) error {
	if t.done != nil {
		if err := tasks.Await(ctx, t.done); err != nil {
			return err
		}
	}
	return t.err
}

func failedTrip(err error) *trip {
	t := newTrip()
	t.finish(err)
	return t
}

func (t *trip) finish(err error) {
	t.err = err
	close(t.done)
}

type timeoutError time.Duration

func (e timeoutError) Error() string {
	return fmt.Sprintf("no reply from Redis within RedisTimeout (%v): it is down, unreachable or slow", time.Duration(e))
}

// exchange sends a trip as one pipeline, and again the scripts that the server did not know.
func (p *pipe) exchange(ctx context.Context, t *trip) error {
	client := p.client
	if t.large > 0 {
		client = p.large.client
	}
	batch := client.Pipeline()
	collect := p.queueReads(ctx, batch, t)
	verified := len(t.keys) > 0
	for _, c := range t.calls {
		c.queue(ctx, batch)
		verified = verified || c.verified
	}
	verify := func() error { return nil }
	if verified && p.history != nil {
		verify = p.history.queueCheck(ctx, batch)
	}
	if err := execute(ctx, batch); err != nil {
		return err
	}

	for _, c := range t.calls {
		if c.script != nil && c.Err() != nil && redis.HasErrorPrefix(c.Err(), "NOSCRIPT") {
			c.args = append([]any{"eval", c.script.source}, c.args[2:]...)
			c.queue(ctx, batch)
		}
	}
	if err := execute(ctx, batch); err != nil {
		return err
	}
	collect()
	if t.behind = verify(); Trust(p.trust.Load()) != Trusted {
		t.behind = ErrBehind
	}
	return nil
}

func (c *call) queue(ctx context.Context, batch redis.Pipeliner) {
	if c.args == nil {
		made := c.compose()
		c.script, c.args, c.message, c.trailer = made.script, made.args, made.message, made.trailer
	}
	c.Cmd = redis.NewCmd(ctx, c.args...)
	if c.script != nil {
		c.SetFirstKeyPos(3)
	}
	_ = batch.Process(ctx, c) // a pipeline only queues
}

// queueReads reads the trip's keys with one MGET, or one GET each where they span slots.
func (p *pipe) queueReads(ctx context.Context, batch redis.Pipeliner, t *trip) (collect func()) {
	if len(t.keys) == 0 {
		return func() {}
	}
	if p.history != nil {
		all := batch.MGet(ctx, t.keys...)
		return func() { t.values = all.Val() }
	}
	each := make([]*redis.StringCmd, len(t.keys))
	for i, key := range t.keys {
		each[i] = batch.Get(ctx, key)
	}
	return func() {
		t.values = make([]any, len(each))
		for i, get := range each {
			t.values[i] = get.Val()
		}
	}
}

// execute runs a pipeline and returns an error that is about the server, not about one command.
func execute(ctx context.Context, batch redis.Pipeliner) error {
	if batch.Len() == 0 {
		return nil
	}
	commands, err := batch.Exec(ctx)
	if err == nil {
		return nil
	}
	if !concernsOneCommand(err) {
		return err
	}
	for _, c := range commands {
		if err := c.Err(); err != nil && !concernsOneCommand(err) {
			return err
		}
	}
	return nil
}

func concernsOneCommand(err error) bool {
	return errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "NOSCRIPT") ||
		redis.HasErrorPrefix(err, "WRONGTYPE") || isFull(err)
}

// isFull reports whether Redis answered, but has no memory for the command.
func isFull(err error) bool { return strings.Contains(err.Error(), "OOM command not allowed") }

// IsTimeout reports whether Redis did not answer in time. The command may still run.
func IsTimeout(err error) bool { return errors.As(err, new(timeoutError)) }
