package tierotel_test

import (
	"log"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel"

	"github.com/tiercache/tiercache/metrics/tierotel"
	"github.com/tiercache/tiercache/tier"
)

type Player struct{ Name string }

func Example() {
	var (
		rdb redis.UniversalClient
		cfg tier.Config[int64, Player]
	)

	client, err := tier.Open(tier.Options{Redis: rdb, LoadContext: tierotel.LoadContext})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := tierotel.Observe(client, otel.GetMeterProvider()); err != nil {
		log.Fatal(err)
	}
	players, err := tier.New(client, tierotel.Trace(cfg, otel.GetTracerProvider()))
	if err != nil {
		log.Fatal(err)
	}

	log.Println(players.Name(), "is traced")
}
