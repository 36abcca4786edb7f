package main

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/tiercache/tiercache/invalidation"
)

// remembered is how many entries watch keeps at least, and half of the most, to name the keys of those that are mended.
const remembered = 1 << 15

// logReader turns the batches of the masters' logs into events.
type logReader struct {
	last          map[string]invalidation.Mark // by the log's tag
	recent, older map[invalidation.Mark]invalidation.Entry
}

func (r *logReader) read(m *invalidation.Message) (events []event) {
	tag, batch, err := m.Batch()
	if _, notATag := strconv.ParseUint(tag, 10, 20); err != nil || notATag != nil {
		return []event{{Event: "lost", Reason: "a malformed batch on the bus"}}
	}
	entries, gap := r.follow(tag, batch)
	if gap != "" {
		events = append(events, event{Event: "lost", Log: tag, Reason: gap})
	}
	for _, entry := range entries {
		switch w, err := entry.Write(); {
		case err != nil:
			events = append(events, event{Event: "lost", Log: tag, Reason: "log " + tag + " has a malformed entry"})
		case w.Action == invalidation.Changed:
			r.remember(entry)
			events = append(events, event{Event: "keys", Origin: originOf(w.Origin), Cache: w.Cache, Keys: w.Texts})
		case w.Action == invalidation.Mended:
			events = append(events, r.mended(entry.Mends(), originOf(w.Origin))...)
		}
	}
	return events
}

// follow returns the entries that are news, and what is wrong if they do not follow the log's last batch.
func (r *logReader) follow(tag string, batch invalidation.Batch) (news []invalidation.Entry, gap string) {
	if r.last == nil {
		r.last = map[string]invalidation.Mark{}
	}
	last, known := r.last[tag]
	r.last[tag] = batch.Last()
	// A new master may have entries, but not the record that they were published.
	repeated := slices.IndexFunc(batch.Entries, func(e invalidation.Entry) bool { return e.Mark == last })
	switch {
	case !known || batch.After == last || repeated >= 0:
		return batch.Entries[repeated+1:], ""
	case batch.After.Number > last.Number:
		return batch.Entries, "log " + tag + " skipped ahead: messages were missed, or it was begun again"
	}
	return batch.Entries, "log " + tag + " went back: Redis has lost writes, which instances replay"
}

func (r *logReader) remember(entry invalidation.Entry) {
	if r.recent == nil || len(r.recent) == remembered {
		r.recent, r.older = map[invalidation.Mark]invalidation.Entry{}, r.recent
	}
	r.recent[entry.Mark] = entry
}

// mended gives an event for each cache, and one with no cache for the entries whose keys were not seen here.
func (r *logReader) mended(marks []invalidation.Mark, origin string) (events []event) {
	for _, mark := range marks {
		entry, found := r.recent[mark]
		if !found {
			entry = r.older[mark]
		}
		w, _ := entry.Write() // zero for one that is not remembered
		i := slices.IndexFunc(events, func(e event) bool { return e.Cache == w.Cache })
		if i < 0 {
			i, events = len(events), append(events, event{Event: "mended", Origin: origin, Cache: w.Cache})
		}
		events[i].Keys, events[i].Writes = append(events[i].Keys, w.Texts...), events[i].Writes+1
	}
	return events
}

func originOf(instance uint64) string { return fmt.Sprintf("%016x", instance) }
