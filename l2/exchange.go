package l2

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// maxRounds ends the resending of a trip's calls: to load a script, to follow a redirection, to use another log.
const maxRounds = 6

// exchange sends a trip to the pipe's own server, so that no redirection reaches one whose log is not checked.
func (p *pipe) exchange(ctx context.Context, t *trip) error {
	reads := p.reads(t)
	if err := p.carry(ctx, t, append(reads, t.calls...), maxRounds); err != nil {
		return err
	}
	if p.cluster == nil && len(reads) == 1 {
		t.values = reads[0].reply()
		return nil
	}
	t.values = make([]any, 0, len(t.keys))
	for _, read := range reads {
		if p.cluster != nil {
			t.values = append(t.values, read.Val())
		} else { // a reply that has failed keeps the places of its keys
			t.values = append(t.values, read.reply()...)[:len(t.values)+len(read.args)-1]
		}
	}
	return nil
}

// reads are MGETs, or one GET for each key where they span slots. Only a whole reply shows that Redis is not
// silent, so each is kept short.
func (p *pipe) reads(t *trip) (calls []*call) {
	const mostKeys, likelyBytes = 64, 64 << 10
	if p.cluster == nil {
		for keys := range slices.Chunk(t.keys, min(1+len(t.keys)*likelyBytes/(t.size+1), mostKeys)) {
			args := append(make([]any, 0, 1+len(keys)), "mget")
			for _, key := range keys {
				args = append(args, key)
			}
			calls = append(calls, &call{args: args, reads: true})
		}
		return calls
	}
	for _, key := range t.keys {
		calls = append(calls, &call{key: key, args: []any{"get", key}, reads: true})
	}
	return calls
}

// carry sends calls as one pipeline, and then again, each to its master, those that have not been seen through.
func (p *pipe) carry(ctx context.Context, t *trip, calls []*call, rounds int) error {
	batch := p.clientFor(t).Pipeline()
	for _, c := range calls {
		if !c.ran {
			p.push(ctx, batch, t, c)
		}
	}
	end := p.queueEnding(ctx, batch, t, calls)
	t.watchWriting(calls, &end)
	if err := p.execute(t.watchSending(ctx, calls), batch); err != nil {
		return err
	}
	unfinished := p.finish(ctx, t, &end, calls)

	var again map[*pipe][]*call
	for _, c := range calls {
		next, err := p.next(ctx, t, c, &end, unfinished)
		switch {
		case err != nil:
			return err
		case next == nil:
			continue
		case rounds == 1:
			return errors.Join(c.Err(), unfinished)
		case again == nil:
			again = map[*pipe][]*call{}
		}
		again[next] = append(again[next], c)
	}
	for next, calls := range again {
		if err := next.carry(ctx, t, calls, rounds-1); err != nil {
			return err
		}
	}
	return nil
}

// next returns the pipe that is to carry a call again, or nil if it is done.
func (p *pipe) next(ctx context.Context, t *trip, c *call, end *ending, unfinished error) (*pipe, error) {
	switch {
	case lacksScript(c.Err()):
		p.loaded.Clear()
		return p, nil
	case p.cluster != nil && !c.pinned && isRedirection(c.Err()):
		return p.redirect(ctx, t, c)
	case c.write != nil && p.cfg.Logs != nil && end.home == "":
		return nil, errNoLog
	case unfinished != nil && (c.write != nil || c.needsMarks()):
		c.ran = c.ran || c.once // any other is sent again, so that it and the ending reach the same server
		return p, nil
	}
	return nil, nil
}

// redirect follows MOVED or ASK.
func (p *pipe) redirect(ctx context.Context, t *trip, c *call) (*pipe, error) {
	addr, moved := redis.IsMovedError(c.Err())
	if !moved {
		addr, _ = redis.IsAskError(c.Err())
	}
	c.asking = !moved
	if target := p.pipeAt(addr); target.server.Load() != nil && target.home() != "" {
		return target.unlessDown()
	}
	if !t.remapped {
		t.remapped = true
		p.reload(ctx)
	}
	if moved {
		target := p.pipeTo(c.key)
		target.forgetHome()
		return target.unlessDown()
	}
	// A master that is importing its first slot is in no slot map, and has no log. This one logs for it.
	c.asking, c.Cmd = false, c.command(ctx, true)
	if err := p.cluster.Process(ctx, c); err != nil && !concernsOneCommand(err) {
		return nil, err
	}
	if c.ran, c.unchecked = true, true; c.write == nil {
		return nil, nil
	}
	return p, nil
}

func (p *pipe) unlessDown() (*pipe, error) {
	if p.down() {
		return nil, errors.New("redirected to a master that is unavailable")
	}
	return p, nil
}

// push adds a call to a pipeline. A script goes with its source the first time, since a write that Redis
// refused for lack of that would be logged twice.
func (p *pipe) push(ctx context.Context, batch redis.Pipeliner, t *trip, c *call) {
	if c.args == nil {
		made := c.composer.compose(p.transport)
		c.script, c.args, c.write = made.script, made.args, made.write
	}
	withSource := false
	if c.script != nil {
		_, loaded := p.loaded.Load(c.script)
		if withSource = !loaded || (c.Cmd != nil && lacksScript(c.Err())); withSource {
			p.loaded.Store(c.script, true)
		}
	}
	if c.asking {
		batch.Do(ctx, "asking")
	}
	c.Cmd, c.carrier = c.command(ctx, withSource), t
	_ = batch.Process(ctx, c) // a pipeline only queues
}

// execute runs a pipeline and returns an error that is about the server, not about one command.
func (p *pipe) execute(ctx context.Context, batch redis.Pipeliner) error {
	if batch.Len() == 0 {
		return nil
	}
	commands, first := batch.Exec(ctx)
	aboutServer := func(err error) bool {
		return err != nil && !concernsOneCommand(err) && (p.cluster == nil || !isRedirection(err))
	}
	if first == nil || aboutServer(first) {
		return first
	}
	for _, c := range commands {
		if aboutServer(c.Err()) {
			return c.Err()
		}
	}
	return nil
}

func concernsOneCommand(err error) bool {
	return errors.Is(err, redis.Nil) || lacksScript(err) || redis.HasErrorPrefix(err, "WRONGTYPE") || isFull(err)
}

func lacksScript(err error) bool { return err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") }

// isRedirection also covers TRYAGAIN, which a log's script gets while only one of its keys has moved.
func isRedirection(err error) bool {
	if err == nil {
		return false
	}
	_, moved := redis.IsMovedError(err)
	_, ask := redis.IsAskError(err)
	return moved || ask || redis.IsTryAgainError(err)
}

// isFull reports whether Redis answered, but has no memory for the command.
func isFull(err error) bool { return strings.Contains(err.Error(), "OOM command not allowed") }
