#!/usr/bin/env bash
# Compares tiercache with other caches, prints a table for each benchmark and draws the chart.
#
#   COUNT=6        rounds; benchstat needs 6 for a confidence interval
#   BENCH=regexp   only the benchmarks that match, as for go test -bench; the chart is then left alone
#   BENCHTIME=500ms
#   TRACE=path     a trace in ARC format, plain or .gz, for the hit ratio
#   CHART=path     default docs/benchmarks.svg
#
# It takes about 9 minutes. The raw results are left in bench/peers/results.out.
set -euo pipefail

fail() {
  echo "$*" >&2
  exit 1
}

absolute() { if [[ $1 == /* ]]; then echo "$1"; else echo "$PWD/$1"; fi; }

count=${COUNT:-6}
bench=${BENCH:-.}
[[ $count =~ ^[1-9][0-9]*$ ]] || fail "COUNT=$count is not a number of rounds. Give 1 or more."
if [[ -n ${TRACE:-} ]]; then
  [[ -r $TRACE ]] || fail "TRACE=$TRACE cannot be read. Correct it, or unset it."
  TRACE=$(absolute "$TRACE")
  export TRACE
fi
chart=$(absolute "${CHART:-$(dirname "$0")/../../docs/benchmarks.svg}")

cd "$(dirname "$0")"
results=results.out
go test -c -o peers.test .
: >"$results"

# Within a round the libraries run one straight after another, in an order that rotates, so that
# noise strikes them alike. Hit ratios and memory hardly vary, and are measured in the first alone.
skip='^$'
for ((round = 0; round < count; round++)); do
  echo "Round $((round + 1)) of $count" >&2
  ./peers.test -test.run '^$' -test.bench "$bench" -test.skip "$skip" -test.benchtime "${BENCHTIME:-500ms}" -round "$round" |
    tee -a "$results" >&2 || fail "A benchmark failed its checks; see above."
  skip='HitRatio|Memory'
done

names=$(sed -n 's|^Benchmark\([^/]*\)/.*|\1|p' "$results" | awk '!seen[$0]++')
[[ -n $names ]] || fail "BENCH=$bench matched no benchmark. They are:" "$(./peers.test -test.list '^Benchmark')"
echo
grep -m3 -E '^(goos|goarch|cpu):' "$results"
for name in $names; do
  echo
  go tool benchstat -table '' -col /lib -filter ".name:$name" "$results"
done
[[ -n ${TRACE:-} ]] || echo $'\nTRACE is not set, so hit ratios are measured on Zipf keys only.'

if [[ $bench == . ]]; then
  go run ./chart "$results" "$chart"
  echo "Drew $chart"
fi
