#!/usr/bin/env bash
# Regenerates the Go code of engine/api/pb/tlogfs.proto. Needs protoc and the well-known
# types: on Debian, protobuf-compiler and libprotobuf-dev.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/cache.sh
source scripts/cache.sh

go build -o "$cache/bin/protoc-gen-go" google.golang.org/protobuf/cmd/protoc-gen-go
GOBIN=$cache/bin go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
cd engine/api/pb
protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. tlogfs.proto
