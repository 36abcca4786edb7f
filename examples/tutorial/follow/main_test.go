package main

import (
	"context"

	"github.com/alicebob/miniredis/v2"
	"github.com/jackc/pgx/v5"

	"github.com/tiercache/tiercache/testkit/testenv"
)

func Example() {
	ctx := context.Background()
	embedded, err := miniredis.Run()
	check(err)
	defer embedded.Close()
	server, err := testenv.StartPostgres()
	check(err)
	defer server.Stop()
	url := "postgres://postgres@" + server.Addr + "/postgres?sslmode=disable"
	db, err := pgx.Connect(ctx, url)
	check(err)
	_, err = db.Exec(ctx, "CREATE TABLE wallets (id bigint PRIMARY KEY, gold int NOT NULL); INSERT INTO wallets VALUES (42, 100)")
	check(err)
	check(db.Close(ctx))

	check(run(ctx, embedded.Addr(), url))
	// Output:
	// 100 <nil>
	// 70 <nil>
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
