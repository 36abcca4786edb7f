package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

const (
	echoEvery = time.Second
	// maxBacklog is how many events may wait for a slow reader of the output.
	maxBacklog = 16384
)

func (a *app) watchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "watch [CACHE...]",
		Short: "Print invalidations as they happen",
		Long: `Print invalidations as they happen, until interrupted. Given caches, it leaves out what concerns only others.

  listening  what is published from now on will be shown
  keys       a Delete, Set or Update (which shows twice, at its lock and its unlock)
  mended     Redis had lost these writes, and an instance has replayed them; or it refused this Set of a NoLoader cache
  clear      a Clear
  bypass     a Bypass, with its end on Redis's clock, or "off"; its start also shows as a clear
  large      a cache has stored its first large value, and instances now allow for that; nothing is void
  restored   Redis had lost clears or tag deletions, and an instance has put them back
  tags       a DeleteTags
  all-tags   an instance that could not deliver its tag deletions has voided every tagged entry that has a loader
  epoch      Redis is new or has lost data, and every entry is void; a NoLoader value only if clears or tag deletions were lost
  lost       messages may have been lost here, or a master's log went back because Redis has lost writes

A gap in a log shows with its next write. A log is named by its hash tag, whose CLUSTER KEYSLOT gives its master.
mended names the keys if they were among the last 32,768 keys events.`,
		RunE: a.connected(a.watch),
	}
}

func (a *app) watch(ctx context.Context, c *connection, caches []string) error {
	if _, err := c.caches(ctx); err != nil {
		return err
	}
	w := &watcher{caches: map[string]bool{}, subscribed: make(chan error, 1), echoed: tasks.NewSignal(), ready: tasks.NewSignal()}
	for _, name := range caches {
		spec, err := c.cache(ctx, name)
		if err != nil {
			return err
		}
		w.caches[spec.Name] = true
	}
	ctx, stop := context.WithCancel(ctx)
	inbox := c.store.Inbox(rand.Uint64())
	bus := invalidation.Listen(c.client, w, c.store.Channel(), inbox)
	defer bus.Close(ctx)
	defer stop()
	select {
	case err := <-w.subscribed:
		if err != nil {
			return unavailable(err)
		}
	case <-time.After(c.timeout):
		return unavailable(fmt.Errorf("no subscription within %v", c.timeout))
	}
	go w.keepEchoing(ctx, c, bus, inbox)

	for running := true; running; {
		running = w.ready.Wait(ctx, time.Hour)
		for _, e := range w.take() {
			if err := a.print(e); err != nil {
				return err
			}
		}
	}
	return nil
}

// event is one line of the output.
type event struct {
	Time   time.Time `json:"time"`
	Event  string    `json:"event"`
	Origin string    `json:"origin,omitempty"` // the writing instance
	Cache  string    `json:"cache,omitempty"`
	Keys   []string  `json:"keys,omitempty"`
	Tags   []string  `json:"tags,omitempty"`
	Until  time.Time `json:"until,omitzero"`   // of a bypass; zero for the end of one
	Writes int       `json:"writes,omitempty"` // how many of a log's entries were mended
	Log    string    `json:"log,omitempty"`    // the hash tag of the log that has a gap
	Reason string    `json:"reason,omitempty"`
}

func (e event) String() string {
	var detail string
	switch e.Event {
	case "keys", "clear":
		detail = words(append([]string{e.Cache}, e.Keys...)...)
	case "mended":
		if detail = count(e.Writes, "write") + " that Redis had lost or refused"; e.Cache != "" {
			detail += ": " + words(append([]string{e.Cache}, e.Keys...)...)
		}
	case "bypass":
		if detail = words(e.Cache) + " off"; !e.Until.IsZero() {
			detail = words(e.Cache) + " until " + e.Until.Format(time.DateTime)
		}
	case "large":
		detail = words(e.Cache) + " has large values; nothing is void"
	case "restored":
		detail = "clears and tag deletions that Redis had lost are back"
	case "tags":
		detail = words(e.Tags...)
	case "epoch":
		detail = "Redis is new or has lost data, and every entry that has a loader is void"
	case "lost":
		if detail = printable(e.Reason); e.Log == "" {
			detail = "messages may have been lost: " + detail
		}
	}
	if e.Origin != "" {
		detail += "  (from " + e.Origin + ")"
	}
	return strings.TrimSpace(fmt.Sprintf("%s %-9s %s", e.Time.Format("15:04:05.000"), e.Event, detail))
}

// watcher turns what the bus delivers into events.
type watcher struct {
	caches        map[string]bool // empty: all
	subscribed    chan error      // how the first attempt ended
	echoed, ready tasks.Signal

	// Only the bus's calls use these.
	listening bool
	logs      logReader

	mu      sync.Mutex
	backlog []event
}

func (w *watcher) Subscribed() { w.setListening(nil) }

func (w *watcher) Lost(err error) { w.setListening(err) }

// setListening reports changes only, since the bus tries ten times a second while Redis is away.
func (w *watcher) setListening(err error) {
	select {
	case w.subscribed <- err:
	default:
	}
	switch {
	case err == nil && !w.listening:
		w.add(event{Event: "listening"})
	case err != nil && w.listening:
		w.add(event{Event: "lost", Reason: cause(err)})
	}
	w.listening = err == nil
}

func (w *watcher) Received(m *invalidation.Message) {
	w.setListening(nil) // after a malformed message, no new subscription says so
	origin := originOf(m.Origin)
	switch m.Kind {
	case invalidation.Keys, invalidation.Void:
		// One with a request repeats a write to ask for acknowledgements. Keys with no origin repeat a batch
		// for the last release, whose own writes come as Keys alone.
		if m.Request == 0 && (m.Kind == invalidation.Void || m.Origin != 0) {
			w.heardWrite(m, origin)
		}
	case invalidation.Wake:
		if m.Cache == invalidation.LogNotice {
			for _, e := range w.logs.read(m) {
				w.add(e)
			}
		}
	case invalidation.NewEpoch:
		w.add(event{Event: "epoch", Origin: origin})
	case invalidation.Echo:
		w.echoed.Raise()
	case invalidation.Ack:
	default:
		w.Lost(fmt.Errorf("a message of unknown kind %q: use a command as new as the library", m.Kind))
	}
}

func (w *watcher) heardWrite(m *invalidation.Message, origin string) {
	if m.Kind == invalidation.Keys {
		w.add(event{Event: "keys", Origin: origin, Cache: m.Cache, Keys: m.Items})
		return
	}
	var tags []string
	for _, item := range m.Items {
		if tag, ok := l2.Target(item).Tag(); ok {
			tags = append(tags, tag)
		} else if e, ok := recordEvent(l2.Target(item)); ok {
			e.Origin = origin
			w.add(e)
		}
	}
	if len(tags) > 0 {
		w.add(event{Event: "tags", Origin: origin, Tags: tags})
	}
}

// recordEvent describes a control record other than a tag's. Several have the form of a Clear, for the
// sake of earlier releases, with a name that no cache can have. Those that concern no operator are not known.
func recordEvent(target l2.Target) (e event, known bool) {
	if cache, end, ok := validity.ParseBypass(target); ok {
		if e = (event{Event: "bypass", Cache: cache}); end != 0 {
			e.Until = time.UnixMicro(int64(end))
		}
		return e, true
	}
	name, isCache := target.Cache()
	cache, mark, _ := strings.Cut(name, "#")
	switch {
	case target == l2.AllTags:
		return event{Event: "all-tags"}, true
	case target == l2.RestoredTarget:
		return event{Event: "restored"}, true
	case mark == "large":
		return event{Event: "large", Cache: cache}, isCache
	}
	return event{Event: "clear", Cache: cache}, isCache && mark == ""
}

func (w *watcher) add(e event) {
	if e.Cache != "" && len(w.caches) > 0 && !w.caches[e.Cache] {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.backlog) == maxBacklog {
		e = event{Event: "lost", Reason: "the output is read too slowly"}
	}
	if len(w.backlog) <= maxBacklog {
		e.Time = time.Now()
		w.backlog = append(w.backlog, e)
	}
	w.ready.Raise()
}

func (w *watcher) take() []event {
	w.mu.Lock()
	defer w.mu.Unlock()
	events := w.backlog
	w.backlog = nil
	return events
}

// keepEchoing publishes to this process's own channel, as instances do: a subscription that is
// silent, or is left on a deposed master, reports no error.
func (w *watcher) keepEchoing(ctx context.Context, c *connection, bus *invalidation.Bus, inbox string) {
	echo := (&invalidation.Message{Kind: invalidation.Echo}).Encode()
	for tasks.Sleep(ctx, echoEvery) {
		attempt, cancel := context.WithTimeout(ctx, c.timeout)
		err := c.client.Publish(attempt, inbox, echo).Err()
		if err == nil {
			select {
			case <-w.echoed:
			case <-attempt.Done():
				err = fmt.Errorf("no echo within %v", c.timeout)
			}
		}
		cancel()
		if redis.IsPermissionError(err) {
			w.add(event{Event: "lost", Reason: "this user may not PUBLISH, so a silent subscription will go unnoticed"})
			return
		}
		if err != nil {
			bus.Resubscribe(err)
		}
	}
}
