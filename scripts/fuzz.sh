#!/usr/bin/env bash
# Runs every fuzz target, all at once:  scripts/fuzz.sh [TIME, default 5m] [PATTERN]
set -euo pipefail
cd "$(dirname "$0")/.."

jobs=()
while IFS=: read -r file target; do
	go test -run '^$' -fuzz "^$target\$" -fuzztime "${1:-5m}" -parallel 1 "./$(dirname "$file")" | tail -n 3 | sed "s/^/$target: /" &
	jobs+=($!)
done < <(git grep --only-matching --perl-regexp '^func \KFuzz\w+' -- '*_test.go' | grep -E "${2:-.}")

failed=0
for job in "${jobs[@]}"; do
	wait "$job" || failed=1
done
exit "$failed"
