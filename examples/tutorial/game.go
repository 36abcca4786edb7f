package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tiercache/tiercache/metrics/tierprom"
	"github.com/tiercache/tiercache/tier"
)

// game is one instance of the server.
type game struct {
	db      database
	client  *tier.Client
	players *tier.Cache[int64, Player]
	wallets *tier.Cache[int64, int]
	bags    *tier.Cache[int64, []string]
	pages   *tier.Cache[int64, string]
}

func newGame(client *tier.Client, db database) (g *game, err error) {
	g = &game{db: db, client: client}
	g.players, err = tier.New(client, tier.Config[int64, Player]{
		Name:         "player",
		Load:         db.player,
		L1TTL:        5 * time.Second,  // then this instance asks Redis again
		RefreshAfter: 30 * time.Minute, // then one instance asks the database again
		L2TTL:        time.Hour,        // no older value is ever served
	})
	if err != nil {
		return nil, err
	}
	g.wallets, err = tier.New(client, tier.Config[int64, int]{
		Name: "wallet", Load: db.gold, Strong: true,
		L1TTL: time.Minute, RefreshAfter: 30 * time.Minute, L2TTL: time.Hour,
	})
	if err != nil {
		return nil, err
	}
	g.bags, err = tier.New(client, tier.Config[int64, []string]{
		Name: "bag", Load: db.bag, Strong: true,
		L1TTL: time.Minute, RefreshAfter: 30 * time.Minute, L2TTL: time.Hour,
	})
	if err != nil {
		return nil, err
	}
	g.pages, err = tier.Derive(client, tier.Config[int64, string]{Name: "page", Load: g.renderPage})
	return g, err
}

func (g *game) rename(ctx context.Context, id int64, name string) error {
	return g.client.Update(ctx, func(ctx context.Context) error {
		if err := g.players.Delete(ctx, id); err != nil {
			return err
		}
		return g.db.rename(ctx, id, name)
	})
}

func (g *game) trade(ctx context.Context, buyer, seller int64, item string, price uint32) error {
	err := g.client.Update(ctx, func(ctx context.Context) error {
		if err := errors.Join(g.wallets.Delete(ctx, buyer, seller), g.bags.Delete(ctx, buyer, seller)); err != nil {
			return err
		}
		return g.db.trade(ctx, buyer, seller, item, price)
	})
	if errors.Is(err, tier.ErrDeferred) { // only with Strong: the trade is made, and some will hear of it late
		return nil
	}
	return err
}

func (g *game) renderPage(ctx context.Context, id int64) (string, error) {
	player, err := g.players.Get(ctx, id) // with the loader's ctx, which records the read
	if err != nil {
		return "", err
	}
	gold, goldErr := g.wallets.Get(ctx, id)
	bag, bagErr := g.bags.Get(ctx, id)
	return fmt.Sprintf("%s has %d gold and %v", player.Name, gold, bag), errors.Join(goldErr, bagErr)
}

func (g *game) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(tierprom.NewCollector(g.client))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
