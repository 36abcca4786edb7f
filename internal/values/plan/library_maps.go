package plan

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/vmihailenco/msgpack/v5"
)

// member is a map's key and value, as they were decoded into an any.
type member struct{ key, value any }

// decodeAnyMap reads a map that stands in an any. Left alone, msgpack takes only strings as keys.
// Integers are stored at their smallest width, so keys are widened to one type that can be looked up.
func decodeAnyMap(dec *msgpack.Decoder) (any, error) {
	n, err := dec.DecodeMapLen()
	if err != nil {
		return nil, err
	}
	members := make([]member, n)
	for i := range members {
		if members[i].key, err = dec.DecodeInterfaceLoose(); err != nil {
			return nil, err
		}
		if members[i].value, err = dec.DecodeInterface(); err != nil {
			return nil, err
		}
	}
	if n == 0 {
		return map[string]any{}, nil
	}
	switch members[0].key.(type) {
	case bool:
		return mapOf[bool](members)
	case float64:
		return mapOf[float64](members)
	case int64, uint64:
		if slices.ContainsFunc(members, overflowsInt64) {
			return integerMapOf[uint64](members)
		}
		return integerMapOf[int64](members)
	}
	return mapOf[string](members)
}

func overflowsInt64(m member) bool {
	key, unsigned := m.key.(uint64)
	return unsigned && key > math.MaxInt64
}

func integerMapOf[K int64 | uint64](members []member) (map[K]any, error) {
	for i, m := range members {
		switch key := m.key.(type) {
		case int64:
			members[i].key = K(key)
		case uint64:
			members[i].key = K(key)
		}
	}
	return mapOf[K](members)
}

func mapOf[K comparable](members []member) (map[K]any, error) {
	result := make(map[K]any, len(members))
	for _, m := range members {
		key, ok := m.key.(K)
		if !ok {
			return nil, fmt.Errorf("a map inside an any has a %T as a key, not a %s: give the map a concrete type", m.key, reflect.TypeFor[K]())
		}
		result[key] = m.value
	}
	return result, nil
}
