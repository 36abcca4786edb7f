package world

import (
	"context"
	"iter"
)

// OnlyKey is a Filter's Keys that lists one id.
func OnlyKey(id string) func(context.Context) iter.Seq2[string, error] {
	return func(context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) { yield(id, nil) }
	}
}
