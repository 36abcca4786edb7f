package main

import (
	"context"
	"errors"
	"net/http"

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
}

func newGame(client *tier.Client, db database) (g *game, err error) {
	g = &game{db: db, client: client}
	g.players, err = tier.New(client, tier.Config[int64, Player]{Name: "player", Load: db.player})
	if err != nil {
		return nil, err
	}
	g.wallets, err = tier.New(client, tier.Config[int64, int]{Name: "wallet", Load: db.gold, Strong: true})
	if err != nil {
		return nil, err
	}
	g.bags, err = tier.New(client, tier.Config[int64, []string]{Name: "bag", Load: db.bag, Strong: true})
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
		return g.db.trade(ctx, buyer, seller, item, price) // BEGIN, three UPDATEs, COMMIT
	})
	if errors.Is(err, tier.ErrDeferred) { // only with Strong: the trade is made, and some will hear of it late
		return nil
	}
	return err
}

func (g *game) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(tierprom.NewCollector(g.client))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
