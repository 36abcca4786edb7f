package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/l2"
)

// connection is a Redis that has answered. Nothing is written to it before join.
type connection struct {
	client   redis.UniversalClient
	store    *l2.Store
	node     *fleet.Node // nil before join
	sentinel bool
	// oneAddress is set if the URL read like a single server's, and that server is in cluster mode.
	oneAddress bool
	prefix     string
	timeout    time.Duration
}

// connected turns the body of a command into one that cobra runs.
func (a *app) connected(body func(context.Context, *connection, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c := &connection{prefix: a.prefix, timeout: a.timeout}
		defer c.close()
		if err := a.connect(cmd.Context(), c); err != nil {
			return err
		}
		return body(cmd.Context(), c, args)
	}
}

func (a *app) connect(ctx context.Context, c *connection) error {
	u, err := parseURL(a.url)
	if err != nil {
		return err
	}
	if c.client, err = a.newClient(u, false); err != nil {
		return err
	}
	c.sentinel = u.Query().Has("master_name")
	greeting, err := c.hello(ctx, c.client)
	if err != nil {
		return unavailable(err)
	}
	if greeting["mode"] == "sentinel" {
		return misuse("that server is a Sentinel: add ?master_name=NAME to the Redis URL")
	}
	if _, single := c.client.(*redis.Client); single && greeting["mode"] == "cluster" {
		c.oneAddress = true
		_ = c.client.Close()
		if c.client, err = a.newClient(u, true); err != nil {
			return err
		}
	}
	c.store, err = l2.New(l2.Config{Redis: c.client, Prefix: c.prefix, Timeout: c.timeout})
	if err != nil {
		return misuse("%v", err)
	}
	return nil
}

// hello returns what a server says of itself: its mode, role and version. Unlike INFO, HELLO needs
// no permission. A server or proxy that does not know it says nothing.
func (c *connection) hello(ctx context.Context, server redis.UniversalClient) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	cmd := redis.NewMapStringInterfaceCmd(ctx, "hello")
	switch err := server.Process(ctx, cmd); {
	case errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("no reply within %v", c.timeout)
	case redis.HasErrorPrefix(err, "unknown command"), redis.HasErrorPrefix(err, "wrong number of arguments"):
		return nil, server.Ping(ctx).Err()
	case err != nil:
		return nil, err
	}
	fields := map[string]string{}
	for name, value := range cmd.Val() {
		fields[name] = fmt.Sprint(value)
	}
	return fields, nil
}

func (c *connection) close() {
	ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
	defer cancel()
	if c.node != nil {
		_ = c.node.Close(ctx) // a write that is still owed has been reported
	}
	if c.client != nil {
		_ = c.client.Close()
	}
	if c.store != nil {
		c.store.Close(ctx)
	}
}

// registered reads the caches' descriptions without starting a node, whose heartbeat would create
// keys under a mistyped prefix.
func (c *connection) registered(ctx context.Context) ([]fleet.Spec, error) {
	descriptions, err := c.store.Registered(ctx)
	if err != nil {
		return nil, err
	}
	specs := make([]fleet.Spec, len(descriptions))
	for i, description := range descriptions {
		if err := json.Unmarshal([]byte(description), &specs[i]); err != nil {
			return nil, fmt.Errorf("a cache's description in Redis is damaged: %w", err)
		}
	}
	slices.SortFunc(specs, func(a, b fleet.Spec) int { return strings.Compare(a.Name, b.Name) })
	return specs, nil
}

// caches is registered, for the commands that need at least one.
func (c *connection) caches(ctx context.Context) ([]fleet.Spec, error) {
	specs, err := c.registered(ctx)
	if err != nil {
		return nil, unavailable(err)
	}
	if len(specs) == 0 {
		return nil, misuse("no cache is known under the prefix %q: check --prefix and the database number, and that the application has run", c.prefix)
	}
	return specs, nil
}

func (c *connection) cache(ctx context.Context, name string) (fleet.Spec, error) {
	specs, err := c.caches(ctx)
	if err != nil {
		return fleet.Spec{}, err
	}
	for _, spec := range specs {
		if spec.Name == strings.TrimSpace(name) {
			return spec, nil
		}
	}
	return fleet.Spec{}, misuse("no cache is named %q under the prefix %q; the known ones are: %s", name, c.prefix, words(names(specs)...))
}

func names(specs []fleet.Spec) []string {
	all := make([]string, len(specs))
	for i, spec := range specs {
		all[i] = spec.Name
	}
	return all
}

// join makes this process one of the instances, with Redis's clock and the control record at hand.
func (c *connection) join(ctx context.Context) error {
	node, err := fleet.Start(fleet.Config{Redis: c.client, Prefix: c.prefix, Timeout: c.timeout, Logger: slog.New(slog.DiscardHandler)})
	if err == nil { // one that was refused has closed itself
		c.node = node
		err = node.Remote.Sync(ctx)
	}
	if err != nil {
		return unavailable(err)
	}
	return nil
}
