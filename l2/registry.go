package l2

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// Register stores a cache's description, for other builds of the program and for the command. If there
// is another, agree is asked first, and its error is returned.
func (s *Store) Register(ctx context.Context, name, description string, agree func(registered string) error) error {
	for seen := ""; ; {
		c := registerScript.call([]string{s.internalKey("caches")}, name, seen, description)
		if err := s.do(ctx, c); err != nil {
			return err
		}
		found := c.reply().text(0)
		if found == "" || found == seen || found == description {
			return nil
		}
		if err := agree(found); err != nil {
			return err
		}
		seen = found
	}
}

// Description returns what is registered for one cache, or "".
func (s *Store) Description(ctx context.Context, name string) (string, error) {
	return s.field(ctx, s.internalKey("caches"), name)
}

// RegisterSchema stores what a cache's values of one shape consist of.
func (s *Store) RegisterSchema(ctx context.Context, cache string, shape uint64, schema []byte) error {
	return s.do(ctx, registerScript.call([]string{s.internalKey("shapes:" + cache)}, hex(shape), "", schema))
}

// Schema returns that, or nothing.
func (s *Store) Schema(ctx context.Context, cache string, shape uint64) ([]byte, error) {
	schema, err := s.field(ctx, s.internalKey("shapes:"+cache), hex(shape))
	return []byte(schema), err
}

func (s *Store) field(ctx context.Context, key, name string) (string, error) {
	c := command("hget", key, name)
	if err := s.do(ctx, c); err != nil && !errors.Is(err, redis.Nil) {
		return "", err
	}
	text, _ := c.Val().(string)
	return text, nil
}

// Registered returns each cache's description.
func (s *Store) Registered(ctx context.Context) ([]string, error) {
	c := command("hvals", s.internalKey("caches"))
	if err := s.do(ctx, c); err != nil {
		return nil, err
	}
	return c.StringSlice()
}
