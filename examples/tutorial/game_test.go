package main

// The tutorial shows these tests to be copied, so they need only the standard library.

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/tier"
)

func newTestGame(t *testing.T) *game {
	db, err := openDatabase(t.Context())
	check(t, err)
	client, err := tier.Open(tier.Options{LocalOnly: true})
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(client.Close(context.Background()), db.Close())) })
	g, err := newGame(client, db)
	check(t, err)
	return g
}

func TestTradeShowsInTheWallet(t *testing.T) {
	g := newTestGame(t)
	want(t, g.wallets, ann, 100) // read first, or there is no old value to find
	check(t, g.trade(t.Context(), ann, bob, "sword", 30))
	want(t, g.wallets, ann, 70)
}

func TestForgottenWriteShowsWithinAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newTestGame(t)
		want(t, g.players, ann, Player{"Ann", 12})
		check(t, g.db.rename(t.Context(), ann, "Annie")) // behind the cache's back
		want(t, g.players, ann, Player{"Ann", 12})
		time.Sleep(time.Hour) // takes no time
		want(t, g.players, ann, Player{"Annie", 12})
	})
}

func TestRefusedTradeChangesNothing(t *testing.T) {
	g := newTestGame(t)
	if err := g.trade(t.Context(), ann, bob, "sword", 101); !errors.Is(err, errNoDeal) {
		t.Fatalf("got %v, want %v", err, errNoDeal)
	}
	want(t, g.wallets, bob, 100)
	want(t, g.bags, bob, []string{"sword"})
}

func want[V any](t *testing.T, cache *tier.Cache[int64, V], id int64, value V) {
	t.Helper()
	if got, err := cache.Get(t.Context(), id); !reflect.DeepEqual(got, value) || err != nil {
		t.Fatalf("got %v, %v; want %v", got, err, value)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
