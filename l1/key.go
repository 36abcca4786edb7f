package l1

import (
	"reflect"
	"strings"
	"unsafe"
)

// shortKey is the longest string key that an entry holds within itself. Comparing a key whose bytes
// lie elsewhere is a cache miss of its own, about a quarter of a hit in a large store.
const shortKey = 16

func isString[K comparable]() bool { return reflect.TypeFor[K]().Kind() == reflect.String }

// asString is for a K whose kind is string.
func asString[K comparable](key *K) *string { return (*string)(unsafe.Pointer(key)) }

func (e *Entry[K, T]) setKey(key K, stringKeys bool) {
	e.key = key
	if !stringKeys {
		return
	}
	if text := asString(&e.key); len(*text) <= shortKey {
		*text = unsafe.String(&e.keyBytes[0], copy(e.keyBytes[:], *text))
	}
}

// detached returns a key that does not keep its entry in memory.
func detached[K comparable](key K) K {
	if isString[K]() {
		text := asString(&key)
		*text = strings.Clone(*text)
	}
	return key
}
