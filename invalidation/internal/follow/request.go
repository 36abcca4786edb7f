package follow

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/tasks"
)

// A Sync is a request to the active follower, which then notes where the log ends, and answers once all before
// that is invalidated. So the whole fleet shares each mark, and an instance that stands by needs no connection to
// the database. Requests and answers travel by pub/sub, and a request is repeated until it is answered.

// request is also its own answer, which holds for the asker's earlier requests too.
type request struct {
	number  uint64
	replica bool // as its Mark says
}

// requests are the latest request of each asker.
type requests map[string]request

func (r requests) with(more requests) requests {
	if r == nil {
		return more
	}
	for asker, later := range more {
		if later.number >= r[asker].number {
			r[asker] = later
		}
	}
	return r
}

// tray passes requests from one goroutine to another.
type tray struct {
	filled tasks.Signal

	mu       sync.Mutex
	requests requests
}

func newTray() *tray { return &tray{filled: tasks.NewSignal()} }

func (t *tray) put(r requests) {
	t.mu.Lock()
	t.requests = t.requests.with(r)
	t.mu.Unlock()
	t.filled.Raise()
}

func (t *tray) take() (r requests) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r, t.requests = t.requests, nil
	return r
}

// channel is where the active follower hears requests. Pub/sub ignores the database's number, so its name has that.
func (c *Config) channel() string {
	db := 0
	if client, ok := c.Redis.(interface{ Options() *redis.Options }); ok {
		db = client.Options().DB
	}
	return fmt.Sprintf("%s:%d", c.Key(), db)
}

// inbox is where an asker hears answers.
func (c *Config) inbox(asker string) string { return c.channel() + ":" + asker }

const fromReplica = " replica"

func encodeRequest(asker string, r request) string {
	text := fmt.Sprint(asker, " ", r.number)
	if r.replica {
		text += fromReplica
	}
	return text
}

func decodeRequest(text string) (asker string, r request, ok bool) {
	text, replica := strings.CutSuffix(text, fromReplica)
	asker, digits, _ := strings.Cut(text, " ")
	number, err := strconv.ParseUint(digits, 10, 64)
	return asker, request{number, replica}, err == nil
}

// listen passes on a channel's messages until ctx ends, the link fails, or nothing comes for silence. The first is
// empty, and says that the subscription stands.
func listen(ctx context.Context, client redis.UniversalClient, channel string, silence time.Duration, heard func(string)) error {
	subscription := client.Subscribe(ctx, channel)
	hangUp := func() { _ = subscription.Close() } // the only way to end a Receive
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	for {
		received, err := subscription.ReceiveTimeout(ctx, silence)
		if err != nil {
			return err
		}
		switch m := received.(type) {
		case *redis.Subscription:
			heard("")
		case *redis.Message:
			heard(m.Payload)
		}
	}
}
