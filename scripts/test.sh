#!/usr/bin/env bash
# Runs every test. Arguments go to `go test`:  scripts/test.sh -v -run Archive
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/cache.sh
source scripts/cache.sh

scripts/stores.sh

# Packages that start clusters measure timeouts, so they get the cores to themselves.
mapfile -t libraries < <(go list ./... | grep -v /integration/)
go test "$@" "${libraries[@]}"
# They also build the daemon as they run, which Go's cache of results cannot see.
mapfile -t clustered < <(go list ./integration/... | grep -v /upgrade)
go test -count 1 -p 1 "$@" "${clustered[@]}"
# Only with -v does the upgrade test say that it is skipped, in a checkout without the first release.
go test -count 1 -v "$@" ./integration/upgrade
go -C integration/bench test "$@" ./...

go test -race -short "$@" ./tlog/... ./raftnode/... ./engine ./engine/internal/... ./engine/remote/... ./fs/... ./integration/sim/...
# Under -race these tests build the daemon and the CLI with it too, and a report from either fails the test.
# TestBlockedFollowers is left out because it bounds the daemon's memory, which the detector multiplies.
go test -race -short -count 1 -p 1 -skip TestBlockedFollowers "$@" ./integration/cluster ./integration/mount ./integration/api
