#!/usr/bin/env bash
# Builds a static program and a .deb for each architecture, into dist/ or $DIST.
#   scripts/package.sh          amd64 and arm64
#   scripts/package.sh amd64
# The version is the one Go stamps: the commit's tag, or else its time and hash.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
dist=${DIST:-dist}
(($#)) || set -- amd64 arm64
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
export SOURCE_DATE_EPOCH
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$dist"

for arch; do
	program=$dist/tlogfs-linux-$arch
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -buildvcs=true -ldflags=-s -o "$program" ./cmd/tlogfs
	# In a Debian version ~ sorts before a release, as - does in Go's.
	version=$(go version -m "$program" | awk '$1 == "mod" { print $3 }' | sed 's/^v//; s/-/~/g; s/^(devel)$/0~devel/')

	root=$stage/$arch
	install -D "$program" "$root/usr/bin/tlogfs"
	install -d "$root/usr/sbin"
	ln -s ../bin/tlogfs "$root/usr/sbin/mount.tlogfs"
	install -D -t "$root/usr/lib/tlogfs" scripts/debian/mounts
	install -D -t "$root/usr/lib/systemd/system-generators" scripts/debian/tlogfs-generator
	install -D -m 644 -t "$root/usr/lib/systemd/system" scripts/debian/{tlogfs.service,tlogfs-mount@.service,tlogfs.target}
	install -D -m 640 scripts/debian/tlogfs.env "$root/etc/default/tlogfs"
	install -D -m 644 LICENSE "$root/usr/share/doc/tlogfs/copyright"
	install -m 644 docs/*.md docs/alerts.yml "$root/usr/share/doc/tlogfs"
	size=$(du -sk "$root" | cut -f1)
	install -D -t "$root/DEBIAN" scripts/debian/{postinst,prerm,postrm}
	echo /etc/default/tlogfs >"$root/DEBIAN/conffiles"
	sed "s/@VERSION@/$version/; s/@ARCH@/$arch/; s/@SIZE@/$size/" scripts/debian/control >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$dist/tlogfs_${version}_$arch.deb"
done
(cd "$dist" && sha256sum tlogfs* >SHA256SUMS)
