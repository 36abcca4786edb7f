// Package bench measures tiercache through its public API, on a Redis that each benchmark starts:
//
//	go test -run '^$' -bench . ./bench
//
// Add -short to leave out the million entries, and -benchtime 200ms for a quicker look.
//
// A benchmark fails if it does not get the hits and values that it claims, never for being slow.
// Where callers run side by side, ns/op is wall time over all their operations. Other figures are
// medians of the trials. The comparison with other caches is in the nested module peers.
package bench
