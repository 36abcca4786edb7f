// Package stream runs a feed on a Redis stream, as a member of a consumer group.
//
// Each fleet has a group for each set of rules, named Group:Prefix:DIGEST, so every fleet and both releases of a
// deploy hear every message. The first group reads the stream from its oldest entry.
//
// A group that nobody has used for six times ClaimAfter is removed by a consumer with the same Group and Prefix. So
// give different programs under one prefix each their own Group, or a long stop of one costs it a clear.
//
// With a LocalOnly cache the group is the instance's own. It begins at the stream's end, and goes with the
// instance. If that is killed, any consumer of the stream removes it after six times ClaimAfter.
package stream
