# REDIS_SERVER, MARIADBD, POSTGRES and PROMTOOL choose the programs that the specs run.
SOAK ?= 5m
SIM ?= 5m
FUZZTIME ?= 10s

.PHONY: test test-library test-recipes quick sim lint soak fuzz bench

# Every spec, Example and fuzz seed, under the race detector. Many wait for servers, so packages overlap.
# TOPOLOGIES=all also runs on each real topology the specs that virtual time is enough for.
test:
	scripts/with-servers redis mariadb postgres promtool -- $(MAKE) --no-print-directory -j 2 test-library test-recipes
	go test -count=1 ./l1 -ginkgo.label-filter=popularity

# The Lua interpreter is the test server's, and runs under one mutex. Watching it would add a third to the time.
# Leave out no package that uses sync.Map: its unwatched copy of that code would serve all, and races be reported falsely.
# Long suites begin first, so that no core is idle at the end. Vetting is left to lint.
test-library:
	GOGC=300 GORACE=atexit_sleep_ms=0 go test -race -gcflags='github.com/yuin/gopher-lua/...=-race=false' -vet=off -count=1 -p 8 -timeout 30m \
		./specs/mending ./specs/servers ./testkit/... ./...

# LONG=1 adds the slow specs.
test-recipes:
	go test -C examples/transactions -race -count=1 ./...

# What needs no server: the library's behaviour in virtual time, the simulation, and the small parts.
quick:
	go test -short . ./specs/... ./tier ./l1 ./codec/... ./internal/... ./testkit/sim

# Random fleets in virtual time, for SIM. SEED=n repeats one, and QUIET=1 plays only long runs with few actions.
sim:
	SIM=$(SIM) SEED=$(SEED) go test -count=1 -timeout 0 -v ./testkit/sim

lint:
	scripts/lint

# The chaos specs on real servers, for SOAK each. SEED=n repeats a run.
soak:
	SOAK=$(SOAK) $(if $(SEED),SEED=$(SEED)) scripts/with-servers redis -- go test -race -count=1 -timeout 0 -v ./specs/servers -ginkgo.v -ginkgo.label-filter=chaos

# Each fuzz target, for FUZZTIME.
fuzz:
	scripts/fuzz $(FUZZTIME)

# The comparison with other caches.
bench:
	scripts/with-servers redis -- bench/peers/run.sh
