#!/usr/bin/env bash
# Installs the servers that the archive tests run against, MinIO, HDFS and a
# Kerberos KDC, into the cache directory. Without a server's installer its tests
# are skipped, which is an error if CI=true.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/cache.sh
source scripts/cache.sh

skip() {
	echo "$0: skipping the $1 tests: $2" >&2
	[[ ${CI:-} != true ]]
}

if command -v micromamba >/dev/null; then
	conda_install minio-server 2025.01.20.14.49.07 minio
	conda_install minio-client 2025.08.13.08.35.41 mc
	conda_install krb5 1.22.2 kinit
	ln -sfn krb5-1.22.2 "$cache/krb5"
elif [[ ! -x $cache/bin/minio || ! -x $cache/bin/mc || ! -d $cache/krb5 ]]; then
	skip "S3 and Kerberos" "installing their servers needs micromamba on PATH"
fi

# The copy of the POM says which jars are there, and comes last.
pom=integration/stores/hadoop.pom.xml
if ! command -v javac >/dev/null; then
	skip HDFS "HDFS needs a JDK (17 or later) on PATH"
elif cmp -s "$pom" "$cache/hadoop/pom.xml"; then
	: # installed
elif command -v mvn >/dev/null; then
	rm -rf "$cache/hadoop"
	mvn --quiet --batch-mode --file "$pom" dependency:copy-dependencies -DoutputDirectory="$(realpath "$cache")/hadoop" >&2
	cp "$pom" "$cache/hadoop/pom.xml"
else
	skip HDFS "installing Hadoop needs mvn on PATH"
fi
