package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5"

	"github.com/tiercache/tiercache/tier"
)

// play writes on east or as an admin, and prints what west then has, and how many queries that took.
func play(ctx context.Context, out io.Writer, east, west *game, admin *pgx.Conn) error {
	var sword int64
	sql := func(text string) func() error {
		return func() error {
			_, err := admin.Exec(ctx, text)
			return err
		}
	}
	scenes := []struct {
		title string
		write func() error
	}{
		{"At the start", func() error { return nil }},
		{"Ann buys a sword", func() (err error) { sword, err = east.buy(ctx, 1, "sword"); return err }},
		{"She sells it to Bo for 50", func() error { return east.trade(ctx, sword, 1, 2, 50) }},
		{"Bo is seen online", func() error { return east.noteSeen(ctx, 2) }},
		{"Cy joins the Owls", func() error { return east.joinGuild(ctx, 3, 1) }},
		{"Ann becomes Annie", func() error { return east.rename(ctx, 1, "Annie") }},
		{"Everybody gets 10 gold", func() error { return east.payBonus(ctx, 10) }},
		{"An admin halves the prices", sql("UPDATE prices SET gold = gold / 2")},
		{"An admin deletes Bo, whose bag goes with him", sql("DELETE FROM players WHERE name = 'bo'")},
	}
	for _, scene := range scenes {
		if err := scene.write(); err != nil {
			return fmt.Errorf("%s: %w", scene.title, err)
		}
		// West would hear of it in a few milliseconds anyway. Sync is for a read that must not be earlier.
		if err := west.changes.Sync(ctx); err != nil {
			return err
		}
		fmt.Fprintln(out, scene.title)
		if err := west.show(ctx, out); err != nil {
			return err
		}
	}
	return nil
}

func (g *game) show(ctx context.Context, out io.Writer) error {
	before := g.loads.Load()
	roster, err := g.rosters.Get(ctx, 1)
	bag, bagErr := g.bags.Get(ctx, 2)
	prices, pricesErr := g.prices.Get(ctx, shop)
	ann, annErr := g.playerNamed(ctx, "ANN")
	if errors.Is(annErr, tier.ErrNotFound) {
		ann.Name, annErr = "nobody", nil
	}
	if err := errors.Join(err, bagErr, pricesErr, annErr); err != nil {
		return err
	}
	fmt.Fprintf(out, "  %s %v; Bo's bag %v; prices %v; ANN is %s; queries: %d\n", roster.Guild, roster.Members, bag, prices, ann.Name, g.loads.Load()-before)
	return nil
}
