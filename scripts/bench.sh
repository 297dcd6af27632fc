#!/usr/bin/env bash
# Measures tlogfs beside NATS JetStream, Redis Streams, Kafka, GlusterFS and a plain file.
#   scripts/bench.sh                              the groups speed, everyday and scale
#   scripts/bench.sh -rows 1,2 -systems tlogfs    a quick look; -help lists the flags and rows
#   scripts/bench.sh -rows all -docs              everything, then rewrite docs/performance.md
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=scripts/cache.sh
source "$root/scripts/cache.sh"
bench=$root/integration/bench

install_nats() {
	local version=v2.15.3
	local dir=$cache/nats-server-$version
	[[ -x $dir/nats-server ]] || GOBIN=$dir go install "github.com/nats-io/nats-server/v2@$version"
	ln -sf "$dir/nats-server" "$cache/bin/nats-server"
}

install_kafka() {
	local version=4.4.0
	local dir=$cache/kafka-$version
	if [[ ! -d $dir ]]; then
		mvn --quiet --batch-mode --file "$bench/kafka.pom.xml" -Dkafka.version=$version \
			org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
			-DincludeScope=runtime -DoutputDirectory="$dir.partial"
		mv "$dir.partial" "$dir"
	fi
	export KAFKA_LIBS=$dir
}

# GlusterFS finds its modules only where its package puts them, and this script leaves the system's packages alone.
require_gluster() {
	command -v glusterd >/dev/null && return
	echo "$0: GlusterFS is not installed. Leave it out with -systems, or run this, which starts no service:" >&2
	echo "  apt-get install --no-install-recommends glusterfs-server" >&2
	return 1
}

go -C "$bench" build -o "$cache/bin/tlogfs-bench" .
command=("$cache/bin/tlogfs-bench" -dir "$cache" -results "$cache/bench-results.json")

cd "$root"
# The real run reports bad flags and prints the help.
for system in $("${command[@]}" -list-systems "$@" 2>/dev/null); do
	case $system in
	nats) install_nats ;;
	redis) conda_install redis-server 8.8.0 redis-server ;;
	kafka) install_kafka ;;
	gluster) require_gluster ;;
	minio) scripts/stores.sh ;;
	esac
done
exec "${command[@]}" "$@"
