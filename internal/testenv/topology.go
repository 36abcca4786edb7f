package testenv

// Kind is a way to deploy Redis.
type Kind string

// The kinds of topology.
const (
	Standalone Kind = "standalone"
	Sentinel   Kind = "sentinel"
	Cluster    Kind = "cluster"
)
