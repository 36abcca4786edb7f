#!/usr/bin/env bash
# Compares tiercache with other caches, prints a table for each benchmark and draws the chart.
#
#   COUNT=5        rounds; benchstat needs 6 for a confidence interval
#   BENCH=regexp   only the benchmarks that match, as for go test -bench; the chart is then left alone
#   BENCHTIME=300ms
#   TRACES=dir     traces for the hit ratio, in ARC or LIRS format, named *.lis, *.trace or *.gz
#   ENTRIES=300,1000,10000   the sizes of cache for the hit ratio
#   REQUESTS=n     only the first n requests of each trace
#   CHART=path     default docs/benchmarks.svg
#
# It takes about 8 minutes. The raw results are left in bench/peers/results.out.
set -euo pipefail

fail() {
  echo "$*" >&2
  exit 1
}

absolute() { if [[ $1 == /* ]]; then echo "$1"; else echo "$PWD/$1"; fi; }

count=${COUNT:-5}
bench=${BENCH:-.}
[[ $count =~ ^[1-9][0-9]*$ ]] || fail "COUNT=$count is not a number of rounds. Give 1 or more."
[[ -z ${TRACE:-} ]] || fail "Set TRACES to the directory of the traces, and unset TRACE."
if [[ -n ${TRACES:-} ]]; then
  [[ -d $TRACES ]] || fail "TRACES=$TRACES is not a directory. Correct it, or unset it."
  TRACES=$(absolute "$TRACES")
  export TRACES
fi
chart=$(absolute "${CHART:-$(dirname "$0")/../../docs/benchmarks.svg}")

cd "$(dirname "$0")"
results=results.out
go test -c -o peers.test .
: >"$results"

measure() {
  ./peers.test -test.run '^$' -test.bench "$bench" ${ENTRIES:+-entries "$ENTRIES"} ${REQUESTS:+-requests "$REQUESTS"} "$@" |
    tee -a "$results" >&2 || fail "A benchmark failed its checks; see above."
}

# Counts and sizes hardly vary, and are measured once. For the times, the libraries run one straight
# after another within a round, in an order that rotates, so that noise strikes them alike.
counted='HitRatio|Memory|Stampede|Expiring|Overload'
timed=$(./peers.test -test.list '^Benchmark' | grep -Ev "$counted" | paste -sd '|' -)
for ((round = 0; round < count; round++)); do
  echo "Round $((round + 1)) of $count" >&2
  measure -test.skip "$counted" -test.benchtime "${BENCHTIME:-300ms}" -round "$round"
done
measure -test.skip "$timed" -test.benchtime 1x

names=$(sed -n 's|^Benchmark\([^/]*\)/.*|\1|p' "$results" | awk '!seen[$0]++')
[[ -n $names ]] || fail "BENCH=$bench matched no benchmark. They are:" "$(./peers.test -test.list '^Benchmark')"
echo
grep -m3 -E '^(goos|goarch|cpu):' "$results"
for name in $names; do
  echo
  go tool benchstat -table '' -col /lib -filter ".name:$name" "$results"
done
[[ -n ${TRACES:-} ]] || echo $'\nTRACES is not set, so hit ratios are measured on Zipf keys only.'

if [[ $bench == . ]]; then
  go run ./chart "$results" "$chart"
  echo "Drew $chart"
fi
