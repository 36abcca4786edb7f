// Package testenv starts real servers for specs and benchmarks, and stages
// faults between them and their clients.
//
//	topo, err := testenv.Start(testenv.Sentinel) // or Standalone, Cluster
//	defer topo.Stop()
//	link, err := topo.NewLink() // one per cache instance
//	defer link.Close()
//	rdb := link.Client()
//
//	link.Silence(testenv.Subscriptions)
//	link.Heal()
//
//	trap := link.HoldReply(testenv.Script("release"), testenv.Key("tier:player:7"))
//	<-trap.Caught()
//	trap.Release()
//
// StartInMemory gives the same for virtual time, with no socket.
//
// The Redis binary is $REDIS_SERVER, or redis-server on PATH: Redis 7 or later,
// or Valkey.
package testenv
