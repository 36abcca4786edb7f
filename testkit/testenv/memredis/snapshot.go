package memredis

import (
	"slices"
	"time"
)

// Snapshot is a master's data at one moment. The zero Snapshot is empty.
type Snapshot struct{ keys map[string]value }

// value is a key's content, in whichever field suits its type.
type value struct {
	text    string
	fields  []string
	scores  map[string]float64
	stream  *entries
	expires time.Time
}

// Snapshot copies the data of the master with this index, also if it has been killed.
func (d *Deployment) Snapshot(i int) Snapshot {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.masters[i].snapshot()
}

func (m *master) snapshot() Snapshot {
	s := Snapshot{keys: map[string]value{}}
	for _, key := range m.liveKeys() {
		s.keys[key] = m.dump(key)
	}
	return s
}

// dump and restore ignore miniredis's errors, which are about a key of another type.
func (m *master) dump(key string) (v value) {
	switch m.data.Type(key) {
	case "hash":
		names, _ := m.data.HKeys(key)
		for _, name := range names {
			v.fields = append(v.fields, name, m.data.HGet(key, name))
		}
	case "stream":
		v.stream = &entries{slices.Clip(m.streams[key].list), m.streams[key].last}
	case "zset":
		v.scores = map[string]float64{}
		members, _ := m.data.ZMembers(key)
		for _, member := range members {
			v.scores[member], _ = m.data.ZScore(key, member)
		}
	default:
		v.text, _ = m.data.Get(key)
	}
	if ttl := m.data.TTL(key); ttl > 0 {
		v.expires = time.Now().Add(ttl)
	}
	return v
}

func (m *master) restore(key string, v value) {
	switch {
	case !v.expires.IsZero() && !v.expires.After(time.Now()):
		return
	case v.fields != nil:
		m.data.HSet(key, v.fields...)
	case v.stream != nil:
		m.putStream(key, *v.stream)
	case v.scores != nil:
		for member, score := range v.scores {
			_, _ = m.data.ZAdd(key, score, member)
		}
	default:
		_ = m.data.Set(key, v.text)
	}
	if m.aged[key] = time.Now(); !v.expires.IsZero() {
		m.data.SetTTL(key, time.Until(v.expires))
	}
}
