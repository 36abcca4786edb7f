package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

// The world is small, so that writes meet. Not every id or name has a row.
const lastPlayer, lastGuild = 10, 3

var names = []string{"Ann", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ida", "Jo", "Kit", "Lu"}

// view is each key of each cache that has a value, such as "bag 7", and that value as text.
type view map[string]string

func read[K comparable, V any](ctx context.Context, v view, cache *tier.Cache[K, V], key K) error {
	value, err := cache.Get(ctx, key)
	if errors.Is(err, tier.ErrNotFound) {
		return nil
	}
	v[fmt.Sprint(cache.Name(), " ", key)] = fmt.Sprint(value)
	return err
}

func (g *game) view(ctx context.Context) (view, error) {
	v := view{}
	errs := []error{read(ctx, v, g.prices, shop)}
	for id := int64(1); id <= lastGuild; id++ {
		errs = append(errs, read(ctx, v, g.rosters, id), read(ctx, v, g.guilds, id), read(ctx, v, g.members, id))
	}
	for id := int64(1); id <= lastPlayer; id++ {
		errs = append(errs, read(ctx, v, g.players, id), read(ctx, v, g.bags, id))
	}
	for _, name := range names {
		errs = append(errs, read(ctx, v, g.ids, strings.ToUpper(name)))
	}
	return v, errors.Join(errs...)
}

// truth is the view by the database, from queries that share nothing with the loaders.
func truth(db *pgx.Conn) view {
	rows, _ := db.Query(bg, `
		WITH shown AS (SELECT *, format('{%s %s %s}', id, name, gold) AS text FROM players)
		SELECT 'player ' || id, text FROM shown
		UNION ALL SELECT 'id ' || upper(name), id::text FROM players
		UNION ALL SELECT 'guild ' || id, name FROM guilds
		UNION ALL SELECT 'bag ' || n, format('[%s]', (SELECT string_agg(format('{%s %s}', id, kind), ' ' ORDER BY id) FROM items WHERE owner = n))
			FROM generate_series(1, $1::int) n
		UNION ALL SELECT 'members ' || n, format('[%s]', (SELECT string_agg(id::text, ' ' ORDER BY id) FROM players WHERE guild = n))
			FROM generate_series(1, $2::int) n
		UNION ALL SELECT 'roster ' || id, format('{%s [%s]}', name, (SELECT string_agg(text, ' ' ORDER BY id) FROM shown WHERE guild = g.id)) FROM guilds g
		UNION ALL SELECT 'prices shop', format('[%s]', string_agg(format('{%s %s}', kind, gold), ' ' ORDER BY kind)) FROM prices`, lastPlayer, lastGuild)
	v := view{}
	for _, row := range Must(pgx.CollectRows(rows, pgx.RowToStructByPos[struct{ Key, Value string }])) {
		v[row.Key] = row.Value
	}
	Expect(v).NotTo(BeEmpty())
	return v
}
