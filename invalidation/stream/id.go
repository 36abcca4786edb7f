package stream

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// start is the id before every entry.
const start = "0-0"

// parseID returns the milliseconds and the sequence number of an id that Redis gave.
func parseID(id string) []uint64 {
	before, after, _ := strings.Cut(id, "-")
	millis, _ := strconv.ParseUint(before, 10, 64)
	sequence, _ := strconv.ParseUint(after, 10, 64)
	return []uint64{millis, sequence}
}

func compareIDs(a, b string) int { return slices.Compare(parseID(a), parseID(b)) }

// justBefore returns the greatest id below an entry's.
func justBefore(id string) string {
	parts := parseID(id)
	if parts[1] == 0 {
		return fmt.Sprintf("%d-%d", parts[0]-1, uint64(math.MaxUint64))
	}
	return fmt.Sprintf("%d-%d", parts[0], parts[1]-1)
}
