package binlog_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/binlog"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// BenchmarkBacklog applies 20,000 transactions of one row each.
func BenchmarkBacklog(b *testing.B) {
	g, bench := NewWithT(b), feedtest.NewBench(b)
	server, err := testenv.StartMariaDB(testenv.RowBinlog()...)
	g.Expect(err).NotTo(HaveOccurred())
	b.Cleanup(server.Stop)
	conn, err := client.Connect(server.Addr, "root", "", "")
	g.Expect(err).NotTo(HaveOccurred())
	b.Cleanup(func() { _ = conn.Close() })
	execute := func(format string, args ...any) {
		g.Expect(conn.Execute(fmt.Sprintf(format, args...))).Error().NotTo(HaveOccurred())
	}
	execute("CREATE DATABASE game")
	execute("CREATE TABLE game.players (id INT PRIMARY KEY, gold INT) SELECT seq AS id, 0 AS gold FROM game.seq_1_to_%d", feedtest.Rows)
	follow := func(ctx context.Context) error {
		return binlog.Follow(ctx, bench.Feed, binlog.Options{Redis: bench.Redis, Addr: server.Addr, User: "root", Logger: slog.New(slog.DiscardHandler)})
	}

	// A first run leaves the position from which the backlog starts.
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- follow(ctx) }()
	g.Eventually(fieldOf, Patience).WithArguments(bench.Direct, "position").Should(ContainSubstring("binlog."))
	cancel()
	g.Expect(<-done).To(Succeed())

	bench.Run(func() {
		for id := 1; id <= feedtest.Rows; id++ {
			execute("UPDATE game.players SET gold = gold + 1 WHERE id = %d", id)
		}
	}, follow)
}
