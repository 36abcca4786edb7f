package tier

import (
	"cmp"
	"context"
	"fmt"

	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fetch"
)

// keyed is the part of a Cache that needs its type of key, but not its type of value.
type keyed[K comparable] struct {
	*core
	store     *copies.TypedStore[K]
	normalize func(K) K // nil if keys have one spelling
}

func (k *keyed[K]) spell(key K) K {
	if k.normalize != nil {
		return k.normalize(key)
	}
	return key
}

// own returns the cache's own copy of a key that has been spelled.
func (k *keyed[K]) own(key K) (copies.Key, error) {
	own, err := k.store.Own(key)
	if err = cmp.Or(err, k.fleet.Refusal()); err != nil {
		return own, k.named(err)
	}
	return own, nil
}

// texts spells keys. It leaves out those that cannot be cached, and returns the first one's error.
func (k *keyed[K]) texts(given []K) (texts []string, refusal error) {
	texts = make([]string, 0, len(given))
	for _, key := range given {
		if own, err := k.own(k.spell(key)); err == nil {
			texts = k.appendAsGiven(append(texts, own.Text), key)
		} else if refusal == nil {
			refusal = err
		}
	}
	return texts, refusal
}

// appendAsGiven adds a key in the caller's spelling, while some instances cache it under that.
func (k *keyed[K]) appendAsGiven(texts []string, given K) []string {
	if k.normalize != nil && k.fleet.SpellingsDiffer() && k.normalize(given) != given {
		if own, err := k.own(given); err == nil {
			return append(texts, own.Text)
		}
	}
	return texts
}

// read answers for a key that has been spelled. load is GetOrLoad's, or nil.
func (k *keyed[K]) read(ctx context.Context, key K, load func(context.Context) (any, error)) copies.Answer {
	if a, hit := k.fetcher.Hit(ctx, k.store.Find(key)); hit {
		return a
	}
	own, err := k.own(key)
	switch {
	case err != nil:
		return copies.Answer{Err: err}
	case load != nil:
		return k.fetcher.ReadOrLoad(ctx, own, load)
	}
	return k.fetcher.ReadOne(ctx, own)
}

// readMany spells keys, and answers for each distinct one.
func (k *keyed[K]) readMany(ctx context.Context, given []K) (distinct []K, answers []copies.Answer) {
	distinct, answers = make([]K, 0, len(given)), make([]copies.Answer, 0, len(given))
	listed := make(map[K]bool, len(given))
	var reads []fetch.Read
	var places []int // of each read's answer
	for _, key := range given {
		key = k.spell(key)
		if listed[key] {
			continue
		}
		a, hit := k.fetcher.Hit(ctx, k.store.Find(key))
		if !hit {
			var own copies.Key
			if own, a.Err = k.own(key); a.Err == nil {
				reads, places = append(reads, fetch.Read{Key: own}), append(places, len(answers))
			}
		}
		distinct, answers, listed[key] = append(distinct, key), append(answers, a), true
	}
	k.fetcher.Read(ctx, reads)
	for i, place := range places {
		answers[place] = reads[i].Answer
	}
	return distinct, answers
}

func (k *keyed[K]) typed(own []copies.Key) []K {
	typed := make([]K, len(own))
	for i, key := range own {
		typed[i] = k.store.Typed(key)
	}
	return typed
}

// asAsked puts LoadMany's rows in the order of the keys that were asked for. A row that fits none is most
// likely another spelling of one, which would then be cached as missing.
func (k *keyed[K]) asAsked(asked []copies.Key, given []K, rows []any) ([]any, error) {
	places, ordered := make(map[K]int, len(asked)), make([]any, len(asked))
	for i, key := range asked {
		places[k.store.Typed(key)] = i
	}
	for i, key := range given {
		place, wanted := places[k.spell(key)]
		switch {
		case !wanted:
			return nil, k.named(fmt.Errorf("LoadMany returned a row for %.80q, which it was not asked for: "+
				"use the keys that it was given, or set Normalize if the database spells them otherwise", fmt.Sprint(key)))
		case ordered[place] != nil:
			return nil, k.named(fmt.Errorf("LoadMany returned two rows that Normalize gives the key %.80q: return one", asked[place].Text))
		}
		ordered[place] = rows[i]
	}
	return ordered, nil
}
