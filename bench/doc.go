// Package bench measures tiercache through its public API, on a Redis that each benchmark starts:
//
//	go test -run '^$' -bench . ./bench
//
// Add -short to leave out the million entries and to shorten the comparisons with the release, and
// -benchtime 200ms for a quicker look.
//
// FleetWrites, FleetDelay, LoneDelete and LogMemory run testdata/fleet built from this tree and from the
// last release, in turns, so they need git and the repository's history. They report each figure as
// :now, :release and :ratio, which is now over release.
//
// A benchmark fails if it does not get the hits and values that it claims, never for being slow.
// Where callers run side by side, ns/op is wall time over all their operations. Other figures are
// medians of the trials. The comparison with other caches is in the nested module peers.
package bench
