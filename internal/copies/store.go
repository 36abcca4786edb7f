package copies

import (
	"iter"
	"reflect"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/l1"
)

// The types of a cache end here. Behind a Store a key is its text and a value is a pointer in an any, so
// the rest is compiled once, however many types a program caches.

// Key is a key that the cache owns.
type Key struct {
	Text  string
	Typed any // the K
}

// Store is L1, whatever its types.
type Store interface {
	// Parse and KeyOf give the key of a text, and of an item.
	Parse(text string) (Key, error)
	KeyOf(*Item) Key
	// NewItem returns an empty item. Value is a pointer to the V that goes with it.
	NewItem(Key) *Item
	Value(*Item) any
	// Copy returns the key's copy, servable or not, or nil.
	Copy(Key) *Item
	// Hottest returns up to n keys, and Draw an item that is being served, or nil.
	Hottest(n int) []Key
	Draw() *Item
	Stats() l1.Stats

	countHit(*Item)
	put(*Item)
	hold(*Item) (fits bool)
	remove(Key)
	all() iter.Seq[*Item]
	close()
}

// TypedStore is the Store of a cache with keys of type K.
type TypedStore[K comparable] struct {
	L1   *l1.Store[K, Item]
	Form *keys.Form[K]

	newEntry  func(K) *l1.Entry[K, Item]
	value     func(*Item) any
	valueSize int64
}

// NewStore returns a Store for values of type V. Only these two functions are compiled for each V.
func NewStore[K comparable, V any](store *l1.Store[K, Item], form *keys.Form[K]) *TypedStore[K] {
	return &TypedStore[K]{
		L1: store, Form: form, valueSize: int64(reflect.TypeFor[V]().Size()),
		newEntry: l1.NewEntry[V, K, Item],
		value:    func(it *Item) any { return ValueOf[K, V](it) },
	}
}

// ValueOf returns the value of an item from a Store of these types.
func ValueOf[K comparable, V any](it *Item) *V { return l1.ValueOf[V](l1.EntryOf[K](it)) }

// Own returns the cache's own copy of a caller's key, or why there can be no such key.
func (s *TypedStore[K]) Own(key K) (Key, error) {
	key = s.Form.Own(key)
	text, err := s.Form.Text(key)
	return Key{text, key}, err
}

// Find is Copy for a caller's key.
func (s *TypedStore[K]) Find(key K) *Item {
	if e := s.L1.Find(key); e != nil {
		return &e.Item
	}
	return nil
}

// Typed returns the K of one of this store's keys.
func (s *TypedStore[K]) Typed(key Key) K { return key.Typed.(K) } //nolint:forcetypeassert // only the store makes them

// Parse implements Store.
func (s *TypedStore[K]) Parse(text string) (Key, error) {
	key, err := s.Form.Parse(text)
	return Key{text, key}, err
}

// KeyOf implements Store.
func (s *TypedStore[K]) KeyOf(it *Item) Key { return s.known(l1.EntryOf[K](it).Key()) }

func (s *TypedStore[K]) known(key K) Key {
	text, _ := s.Form.Text(key) // it has had one before
	return Key{text, key}
}

// NewItem implements Store.
func (s *TypedStore[K]) NewItem(key Key) *Item { return &s.newEntry(s.Typed(key)).Item }

// Value implements Store.
func (s *TypedStore[K]) Value(it *Item) any { return s.value(it) }

// Copy implements Store.
func (s *TypedStore[K]) Copy(key Key) *Item { return s.Find(s.Typed(key)) }

// Hottest implements Store.
func (s *TypedStore[K]) Hottest(n int) (hottest []Key) {
	for _, hot := range s.L1.Hottest(n) {
		hottest = append(hottest, s.known(hot.Key))
	}
	return hottest
}

// Draw implements Store.
func (s *TypedStore[K]) Draw() *Item {
	if e := s.L1.Draw(); e != nil {
		return &e.Item
	}
	return nil
}

// Stats implements Store.
func (s *TypedStore[K]) Stats() l1.Stats { return s.L1.Stats() }

func (s *TypedStore[K]) countHit(it *Item) { s.L1.Hit(l1.EntryOf[K](it)) }

func (s *TypedStore[K]) put(it *Item) {
	s.L1.Put(l1.EntryOf[K](it), s.valueSize+int64(it.Size), it.NotFound)
}

func (s *TypedStore[K]) hold(it *Item) bool {
	return s.L1.Hold(l1.EntryOf[K](it), s.valueSize+int64(it.Size), it.NotFound)
}

func (s *TypedStore[K]) remove(key Key) { s.L1.Delete(s.Typed(key)) }

func (s *TypedStore[K]) all() iter.Seq[*Item] {
	return func(yield func(*Item) bool) {
		for e := range s.L1.All() {
			if !yield(&e.Item) {
				return
			}
		}
	}
}

func (s *TypedStore[K]) close() { s.L1.Close() }
