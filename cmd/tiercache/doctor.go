package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/tiercache/tiercache/internal/fleet"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check the server for use as an L2, and say what to change",
		Long: `Check the server, or each master of a Cluster, for use as an L2. It stores and changes nothing.
Run it as the application's Redis user and from its network, since it checks permissions and the round trip.
Replicas are not checked, so give them the same settings.

It also checks the version, pub/sub and its buffers, maxmemory, eviction, expiry, persistence and replication, and
on a Cluster each master and cluster-require-full-coverage. It warns of a bypass, of what would end NoLoader
values, and of a single address that leads to a Cluster. Two checks concern the library's own records:

  log        A master's log of writes is missing or damaged (instances begin it again), has entries that stay
             unpublished for 2 s, or cannot be checked with INFO. A long write counts as several, and the
             log's reach in time is known only until it is first trimmed.
  members    Instances differ on Strong, Filter, ReplicaLag or Normalize, have invalidations still to deliver,
             or may include some of the previous release; or their table is damaged.

Each check ends with one of these:

  ok         nothing to change
  warn       the cache works, with a risk or a cost
  fail       the cache will not work; the exit code is 1
  unchecked  the server would not tell, as where CONFIG is forbidden`,
		Args: arguments(0, 0),
		RunE: a.connected(a.doctor),
	}
}

// verdict is the outcome of one check.
type verdict struct {
	Status string `json:"status"`
	Detail string `json:"detail"`
	Advice string `json:"advice,omitempty"`
}

func ok(detail string) verdict                { return verdict{"ok", detail, ""} }
func warn(detail, advice string) verdict      { return verdict{"warn", detail, advice} }
func fail(detail, advice string) verdict      { return verdict{"fail", detail, advice} }
func unchecked(detail, advice string) verdict { return verdict{"unchecked", detail, advice} }

type finding struct {
	Check string `json:"check"`
	verdict
	Servers []string `json:"servers,omitempty"` // on a Cluster, the masters that it is true of
}

type diagnosis struct {
	Topology string    `json:"topology"`
	Findings []finding `json:"checks"`
}

func (a *app) doctor(ctx context.Context, c *connection, _ []string) error {
	d := diagnosis{Topology: "standalone"}
	if c.sentinel {
		d.Topology = "sentinel"
	} else if c.store.Clustered() {
		d.Topology = "cluster"
	}
	if c.oneAddress {
		d.add("client", "", warn("the server runs in cluster mode, where a plain client cannot work (CROSSSLOT) and tier.Open refuses one",
			"connect with redis.NewClusterClient, also for a single address; redis.NewUniversalClient needs IsClusterMode"))
	}
	specs, err := c.registered(ctx)
	d.add("caches", "", checkCaches(c.prefix, specs, err))
	d.add("bypass", "", checkBypasses(c.bypasses(ctx)))
	census, err := c.store.InspectMembers(ctx)
	for _, v := range checkMembers(census, err) {
		d.add("members", "", v)
	}

	servers, err := c.survey(ctx, d.Topology, specs, census.Members)
	if err != nil {
		return unavailable(err)
	}
	for _, s := range servers {
		if s.err != nil {
			d.add("connection", s.name, fail("a master is down: "+cause(s.err),
				"bring the master back, or remove it with CLUSTER FORGET; until a replica has its slots, reads of its keys go to the database"))
		}
	}
	for _, check := range checksFor(d.Topology) {
		for _, s := range servers {
			if s.err == nil {
				d.add(check.name, s.name, check.run(s))
			}
		}
	}
	if err := a.print(d); err != nil {
		return err
	}
	if d.tally("fail") > 0 {
		return errNo
	}
	return nil
}

// survey asks each master all that the checks need.
func (c *connection) survey(ctx context.Context, topology string, specs []fleet.Spec, members int) ([]*server, error) {
	withoutLoader := slices.DeleteFunc(slices.Clone(specs), func(spec fleet.Spec) bool { return !spec.NoLoader })
	ask := func(ctx context.Context, master *redis.Client) *server {
		s := &server{topology: topology, client: master, noLoader: names(withoutLoader)}
		if s.hello, s.err = c.hello(ctx, master); s.err == nil {
			s.readSettings(ctx, master)
			s.roundTrip = checkRoundTrip(ctx, master)
			s.permissions = c.checkPermissions(ctx, master, specs)
			log, err := c.store.InspectLog(ctx, master)
			s.log = checkLog(log, err, members, s.settings["master_replid"] != "")
		}
		return s
	}
	cluster, clustered := c.client.(*redis.ClusterClient)
	if !clustered {
		s := ask(ctx, c.client.(*redis.Client))
		c.checkEchoes(ctx, s)
		return []*server{s}, s.err
	}
	var mu sync.Mutex
	var servers []*server
	err := cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
		s := ask(ctx, master)
		s.name = master.Options().Addr
		mu.Lock()
		defer mu.Unlock()
		servers = append(servers, s)
		return nil
	})
	slices.SortFunc(servers, func(a, b *server) int { return strings.Compare(a.name, b.name) })
	c.checkEchoes(ctx, servers...)
	return servers, err
}

func checkCaches(prefix string, specs []fleet.Spec, err error) verdict {
	switch {
	case err != nil:
		return fail("cannot read the list of caches: "+cause(err), "see the other checks; if they pass, delete "+prefix+":#caches, which instances write again")
	case len(specs) == 0:
		return warn("none under the prefix "+prefix, "if the application has run, check --prefix and the database number")
	}
	return ok(words(names(specs)...) + ", under the prefix " + prefix)
}

func checkRoundTrip(ctx context.Context, master *redis.Client) verdict {
	// A read may queue behind one round trip, and both must fit RedisTimeout with room for jitter.
	const slow = 25 * time.Millisecond
	times := make([]time.Duration, 5)
	for i := range times {
		start := time.Now()
		if err := master.Time(ctx).Err(); err != nil { // unlike PING, the caches' ACL allows it
			return unchecked("TIME failed: "+cause(err), "")
		}
		times[i] = time.Since(start).Round(time.Microsecond)
	}
	slices.Sort(times)
	median := times[len(times)/2]
	detail := fmt.Sprintf("%v from here (median of %d)", median, len(times))
	if median > slow {
		return warn(detail, fmt.Sprintf("if the application is as far away, set Options.RedisTimeout (default 100ms) to %v or more", (4*median).Round(time.Millisecond)))
	}
	return ok(detail)
}

// checkEchoes listens for each master's message on the next that is up, so that it crosses a Cluster's bus.
func (c *connection) checkEchoes(ctx context.Context, servers ...*server) {
	up := slices.DeleteFunc(slices.Clone(servers), func(s *server) bool { return s.err != nil })
	var echoes sync.WaitGroup
	for i, s := range up {
		echoes.Go(func() { s.echo = c.checkEcho(ctx, s.client, up[(i+1)%len(up)].client) })
	}
	echoes.Wait()
}

// checkEcho publishes through the master to a channel that no instance hears.
func (c *connection) checkEcho(ctx context.Context, master, listener *redis.Client) verdict {
	ctx, cancel := context.WithTimeout(ctx, 2*c.timeout)
	defer cancel()
	inbox := c.store.Inbox(rand.Uint64())
	subscription := listener.Subscribe(ctx, inbox)
	defer func() { _ = subscription.Close() }()
	_, err := subscription.Receive(ctx)
	if err == nil {
		err = master.Publish(ctx, inbox, "").Err()
	}
	if err == nil {
		_, err = subscription.ReceiveMessage(ctx)
	}
	if err != nil {
		return fail("a published message did not come back: "+cause(err),
			"allow SUBSCRIBE and PUBLISH on "+c.prefix+":*, in Redis and in any proxy; without them no instance can use its L1")
	}
	return ok("a published message came back")
}

// add merges what is true of several masters.
func (d *diagnosis) add(check, server string, v verdict) {
	i := slices.IndexFunc(d.Findings, func(f finding) bool { return f.Check == check && f.verdict == v })
	if i < 0 {
		i, d.Findings = len(d.Findings), append(d.Findings, finding{Check: check, verdict: v})
	}
	if server != "" {
		d.Findings[i].Servers = append(d.Findings[i].Servers, server)
	}
}

func (d diagnosis) tally(status string) (n int) {
	for _, f := range d.Findings {
		if f.Status == status {
			n++
		}
	}
	return n
}

func (d diagnosis) String() string {
	var b strings.Builder
	for _, f := range d.Findings {
		if len(f.Servers) > 0 {
			f.Detail += " [" + words(f.Servers...) + "]"
		}
		fmt.Fprintf(&b, "%-10s%-15s%s\n", f.Status, f.Check, printable(f.Detail))
		if f.Advice != "" {
			fmt.Fprintf(&b, "%25s-> %s\n", "", printable(f.Advice))
		}
	}
	fmt.Fprintf(&b, "%s: %d failed, %s, %d unchecked", d.Topology, d.tally("fail"), count(d.tally("warn"), "warning"), d.tally("unchecked"))
	return b.String()
}
