# REDIS_SERVER=/path and MARIADBD=/path choose the server binaries.
PROCS ?= 6
SOAK ?= 5m
FUZZTIME ?= 10s
GINKGO = go tool ginkgo --race --fail-on-pending --fail-on-empty

.PHONY: test lint soak fuzz bench

# Every spec, Example and fuzz seed, under the race detector. The acceptance
# specs mostly wait, so they run in several processes.
test:
	scripts/with-servers redis mariadb -- go test -race -count=1 $$(go list ./... | grep -vx "$$(go list -m)")
	scripts/with-servers redis mariadb -- $(GINKGO) --procs=$(PROCS) --timeout=20m . -- -test.run='^Test'
	scripts/with-servers redis -- go test -race -count=1 -run='^(Example|Fuzz)' .

lint:
	scripts/lint

# The chaos specs, for SOAK each. SEED=n repeats a run.
soak:
	SOAK=$(SOAK) $(if $(SEED),SEED=$(SEED)) scripts/with-servers redis -- $(GINKGO) -v --timeout=24h --label-filter=chaos . -- -test.run='^Test'

# Each fuzz target, for FUZZTIME.
fuzz:
	scripts/fuzz $(FUZZTIME)

# The comparison with other caches.
bench:
	scripts/with-servers redis -- bench/peers/run.sh
