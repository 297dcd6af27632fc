#!/usr/bin/env bash
# Runs real loggers and log readers on ext4 and on a mount, and compares the
# lines that arrive. It installs them first, on Debian. Arguments go to go test.
#   scripts/programs.sh -v                                   everything, with the matrix of results
#   scripts/programs.sh -run 'Matrix/following/nxadm/trim'   some cells: KIND/PROGRAM/EVENT
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=scripts/cache.sh
source "$root/scripts/cache.sh"
cd "$root/integration/programs"
mkdir -p "$cache/programs/clusters"
programs=$(realpath "$cache/programs")

apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes)
((EUID == 0)) || apt=(sudo "${apt[@]}")

install_packages() {
	local package missing=()
	# The last three are the libraries of nginx.
	for package in fuse3 busybox bsdutils less logrotate logtail python3 rsync rsyslog libcrypt1 libpcre2-8-0 openssl; do
		[[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	command -v javac >/dev/null || missing+=(default-jdk-headless)
	command -v mvn >/dev/null || missing+=(maven)
	((${#missing[@]})) || return 0
	"${apt[@]}" update
	"${apt[@]}" install --no-install-recommends "${missing[@]}"
}

# nginx is only unpacked, because installing its package starts a server on port 80.
install_nginx() {
	[[ ! -x $programs/nginx ]] || return 0
	local dir=$programs/nginx.partial
	rm -rf "$dir"
	mkdir "$dir"
	"${apt[@]}" update
	(cd "$dir" && apt-get --quiet download nginx)
	dpkg-deb --extract "$dir"/nginx_*.deb "$dir"
	mv "$dir/usr/sbin/nginx" "$programs/nginx"
	rm -rf "$dir"
}

# The copy of the POM says which jars are there, and comes last.
install_jars() {
	! cmp -s loggers.pom.xml "$programs/jars/pom.xml" || return 0
	rm -rf "$programs/jars"
	mvn --quiet --batch-mode --file loggers.pom.xml \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies -DoutputDirectory="$programs/jars"
	cp loggers.pom.xml "$programs/jars/pom.xml"
}

{
	install_packages
	install_nginx
	install_jars
	javac -proc:none -cp "$programs/jars/*" -d "$programs/classes" testdata/LogInput.java
	nice go build -o "$programs/" ./cmd/...
} >&2

# CI=true makes a missing program a failure. Cells mostly wait, so many run at once.
CI=true TLOGFS_PROGRAMS=$programs exec go test . -count 1 -parallel 24 -timeout 20m "$@"
