#!/usr/bin/env bash
# A long run of the simulation, on every processor. It goes on after a seed that fails, panics or hangs,
# and keeps the output of each such seed, with its trace, in a directory. It stops early once 50 are there.
#
#   scripts/simulate.sh DIRECTORY FIRST COUNT [TEST [FLAG...]]
#
# WORKERS is the number of processes. BINARY names a test binary that is built already.
set -euo pipefail
if (($# < 3)); then
	echo "usage: $0 DIRECTORY FIRST COUNT [TEST [FLAG...]]" >&2
	exit 2
fi
mkdir -p "$1"
kept=$(realpath "$1") first=$2 count=$3 test=${4:-TestSimulation}
flags=("${@:5}")
workers=${WORKERS:-$(nproc)}
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
binary=${BINARY:-$work/sim}
[[ -n ${BINARY:-} ]] || go test -c -o "$binary" ./integration/sim
# The goroutines of a node grow their stacks again after each collection that shrinks them.
export GODEBUG=gcshrinkstackoff=1
touch "$work/passed" "$work/failed"

# run_seeds FROM END runs the seeds before END, and starts a new process after each that fails.
run_seeds() {
	local next=$1 end=$2 output=$work/output.$1 status seed
	while ((next < end && $(wc -l <"$work/failed") < 50)); do
		status=0
		"$binary" -test.run "^$test\$" -test.v -trace -failures 1 -first "$next" -seeds $((end - next)) "${flags[@]}" >"$output" 2>&1 || status=$?
		seed=$(sed -n "s|^=== RUN   $test/||p" "$output" | tail -n 1)
		if [[ -z $seed ]]; then
			cat "$output" >&2
			return 1
		fi
		if ((status == 0)); then
			seq "$next" "$seed" >>"$work/passed"
			return
		fi
		seq "$next" $((seed - 1)) >>"$work/passed"
		echo "$seed" >>"$work/failed"
		sed -n "\\|^=== RUN   $test/$seed\$|,\$p" "$output" >"$kept/$test-$seed.txt"
		echo "seed $seed failed: $kept/$test-$seed.txt"
		next=$((seed + 1))
	done
}

for ((i = 0; i < workers; i++)); do
	run_seeds $((first + count * i / workers)) $((first + count * (i + 1) / workers)) &
done
wait
passed=$(wc -l <"$work/passed")
echo "$test: $passed of $count seeds passed and $(wc -l <"$work/failed") failed, in $SECONDS s"
((passed == count))
