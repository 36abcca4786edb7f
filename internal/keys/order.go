package keys

import (
	"slices"
	"strings"
)

// fieldNames reads a result of Form.Describe.
func fieldNames(description string) (names []string) {
	for part := range strings.SplitSeq(description, ",") {
		name, _, _ := strings.Cut(part, " ")
		names = append(names, strings.ToLower(name))
	}
	return names
}

// HasOrder reports whether a described key has several fields, whose order is part of its text.
func HasOrder(description string) bool { return strings.Contains(description, ",") }

// placesIn gives, for each field of one key, its place in another of as many. A field that the other
// lacks has been renamed, and takes the first place that is left.
func placesIn(from, to string) []int {
	own, theirs := fieldNames(from), fieldNames(to)
	if len(own) != len(theirs) || len(own) < 2 {
		return nil // no text of one is a text of the other
	}
	places := slices.Repeat([]int{-1}, len(own))
	for i, name := range own {
		if name == theirs[i] {
			places[i] = i
		}
	}
	place := func(fits func(i, at int) bool) {
		for i := range own {
			for at := 0; at < len(theirs) && places[i] < 0; at++ {
				if fits(i, at) && !slices.Contains(places, at) {
					places[i] = at
				}
			}
		}
	}
	place(func(i, at int) bool { return own[i] == theirs[at] })
	place(func(int, int) bool { return true })
	return places
}

// Reordered reports whether two described keys have a field in different places, so that one text
// means two different keys.
func Reordered(from, to string) bool { return !slices.IsSorted(placesIn(from, to)) }

// Reorder turns the text of a key into its text under the other order of fields.
func Reorder(text, from, to string) string {
	parts, places := strings.Split(text, ":"), placesIn(from, to)
	if len(parts) != len(places) {
		return text
	}
	moved := make([]string, len(parts))
	for i, part := range parts {
		moved[places[i]] = part
	}
	return strings.Join(moved, ":")
}
