#!/usr/bin/env bash
# Lints all code and tests, or the packages given:  scripts/lint.sh [./tlog/... ...]
# Packages are relative to the current directory, so any module can be linted.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=scripts/cache.sh
source "$root/scripts/cache.sh"
conda_install golangci-lint 2.12.2 golangci-lint

lint() {
	go vet "$@"
	golangci-lint run --config "$root/.golangci.yml" "$@"
}

if (($#)); then
	lint "$@"
else
	for module in "$root" "$root/integration/bench" "$root/integration/programs"; do
		cd "$module"
		lint ./...
	done
fi
