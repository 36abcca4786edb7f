package main

func Example() {
	main()
	// Output:
	// Ann from loader
	// Ann from L1
	// Ann from L2
	// west has heard of Annie
	// 100 <nil>
	// 70 <nil>
	// tiercache_reads_total{cache="player",source="l1"} 1
	// tiercache_reads_total{cache="player",source="l2"} 0
	// tiercache_reads_total{cache="player",source="loader"} 1
}
