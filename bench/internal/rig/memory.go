package rig

import (
	"bytes"
	"runtime"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/codec"
)

// Encode returns a player in the codec that every library is given.
func Encode(p *Player) ([]byte, error) { return codec.Msgpack().Marshal(p) }

// Decode undoes Encode.
func Decode(data []byte) (*Player, error) {
	p := new(Player)
	return p, codec.Msgpack().Unmarshal(data, p)
}

// Payload is the mean heap that the key and value of the first n players take by themselves, with
// the value held as a Player or encoded.
func Payload(tb testing.TB, n int, encoded bool) float64 {
	keys, players, encodings := make([]string, n), make([]*Player, n), make([][]byte, n)
	before := Heap()
	for i := range n {
		keys[i], players[i] = KeyOf[string](int64(i)), NewPlayer(int64(i), 0)
		if encoded {
			data, err := Encode(players[i])
			Must(tb, err)
			players[i], encodings[i] = nil, bytes.Clone(data)
		}
	}
	after := Heap()
	runtime.KeepAlive([]any{keys, players, encodings})
	return (after - before) / float64(n)
}

// RedisSample is how many players RedisOverhead looks at.
const RedisSample = 2000

// RedisOverhead is what an entry takes in Redis beyond a SET of the same key and encoded value with
// a TTL. It overwrites the entries of the players that it samples.
func RedisOverhead(tb testing.TB, rdb *redis.Client, prefix string) float64 {
	var extra int64
	for id := range int64(RedisSample) {
		key := prefix + KeyOf[string](id)
		data, err := Encode(NewPlayer(id, 0))
		Must(tb, err)
		pipe := rdb.Pipeline()
		entry := pipe.MemoryUsage(bg, key)
		pipe.Set(bg, key, data, TTL)
		plain := pipe.MemoryUsage(bg, key)
		_, err = pipe.Exec(bg)
		Must(tb, err)
		extra += entry.Val() - plain.Val()
	}
	return float64(extra) / RedisSample
}
