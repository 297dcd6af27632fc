#!/usr/bin/env bash
# Runs the mount's tests on Debian 12's kernel, Linux 6.1, in an emulated machine with no network.
# The ppc64el kernel has 64 KiB pages. Further arguments go to the test program:
#
#   scripts/kernels.sh amd64 -test.short
#   scripts/kernels.sh ppc64el -test.v -test.run 'Scripts/views'
#
# The script needs apt, cpio, mke2fs and QEMU, and does not need root. Its first run for an architecture
# downloads the kernel and a root file system from $DEBIAN_MIRROR, by default the mirror that apt uses.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/cache.sh
source scripts/cache.sh

die() {
	echo "$0: $*" >&2
	exit 2
}

arch=${1:-}
case $arch in
amd64)
	goarch=amd64 console=ttyS0
	qemu=(qemu-system-x86_64 -machine q35 -cpu Westmere)
	;;
ppc64el)
	goarch=ppc64le console=hvc0
	# The emulator lacks these mitigations and would warn of each. VOF is the firmware that boots fastest.
	qemu=(qemu-system-ppc64 -cpu power9 -machine 'pseries,x-vof=on,cap-cfpc=broken,cap-sbbc=broken,cap-ibs=broken,cap-ccf-assist=off')
	;;
*) die "usage: scripts/kernels.sh amd64|ppc64el [TEST FLAG...]" ;;
esac
shift
for program in apt-get dpkg-deb cpio mke2fs "${qemu[0]}"; do
	command -v "$program" >/dev/null || die "$program is missing; on Debian, install cpio, e2fsprogs, qemu-system-x86 and qemu-system-ppc"
done

packages=(
	attr base-files bash coreutils dash diffutils findutils fuse3 grep gzip inotify-tools iproute2 jq kmod less
	logrotate mawk mount python3 rsync rsyslog bsdutils sed tar util-linux
)
modules=(fuse ext4 jbd2 mbcache crc16 crc32c_generic virtio virtio_ring virtio_blk 'virtio_pci*')
# The name changes with the lists, so that an image never lacks something that was added to them.
image=$cache/kernels/$arch-$(cksum <<<"${packages[*]} ${modules[*]}" | cut -d ' ' -f 1)
mkdir -p "$cache/kernels"
work=$(mktemp -d "$cache/kernels/run.XXXXXX")
trap 'rm -rf "$work"' EXIT

# guest_apt COMMAND... runs an apt program on package lists of its own, and leaves the host's alone.
guest_apt() {
	"$1" -qq -o "Dir::State=$work/apt" -o "Dir::State::status=$work/apt/status" -o "Dir::Cache=$work/apt" \
		-o "Dir::Etc::SourceList=$work/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null \
		-o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o "APT::Sandbox::User=$(id -un)" \
		-o APT::Install-Recommends=false -o Acquire::Languages=none "${@:2}"
}

# pack DIR prints DIR as an initramfs in which root owns everything.
pack() { (cd "$1" && find . | cpio --quiet --create --format newc --owner 0:0); }

download() {
	local mirror kernel
	# shellcheck disable=SC2016 # apt expands the field
	mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
	[[ $mirror ]] || die "apt knows no Debian mirror; run apt-get update, or set DEBIAN_MIRROR"
	mkdir -p "$work"/apt/{lists,archives}/partial
	: >"$work/apt/status"
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm main" >"$work/apt/sources.list"
	guest_apt apt-get update --error-on=any
	guest_apt apt-get install --download-only --yes "${packages[@]}"
	kernel=$(guest_apt apt-cache show "linux-image-${arch/ppc64el/powerpc64le}" | sed -n 's/^Depends: \([^ ]*\).*/\1/p')
	(cd "$work/apt" && guest_apt apt-get download "$kernel")
}

# build_image only unpacks the packages, because their installation scripts cannot run on another architecture.
build_image() {
	local root=$work/root deb module
	echo "$0: building $image" >&2
	download
	mkdir "$root" "$work/image"
	for deb in "$work"/apt/archives/*.deb; do dpkg-deb --extract "$deb" "$root"; done
	rm -rf "$root"/usr/share/{doc,info,locale,man,zoneinfo} "$root"/usr/lib/*/gconv
	ln -s mawk "$root/usr/bin/awk"
	chmod u+s "$root/bin/fusermount3"
	printf '%s\n' root:x:0:0::/root:/bin/bash nobody:x:65534:65534::/:/bin/false >"$root/etc/passwd"
	printf '%s\n' root:x:0: nogroup:x:65534: >"$root/etc/group"
	echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
	ln -s /proc/self/mounts "$root/etc/mtab"

	dpkg-deb --extract "$work"/apt/linux-image-*.deb "$work/kernel"
	for module in "${modules[@]}"; do
		(cd "$work/kernel" && find lib/modules -name "$module.ko" -exec cp --parents -t "$root" {} +)
	done
	(cd "$work/kernel" && cp --parents lib/modules/*/modules.* "$root")
	mv "$work"/kernel/boot/vmlinu* "$work/image/kernel"
	pack "$root" >"$work/image/root.cpio"
	mv -T "$work/image" "$image"
}
[[ -d $image ]] || build_image

# The tests find their scripts and the manual by paths relative to their package.
guest=$work/guest
mkdir -p "$guest/src/integration/mount"
cp -r docs "$guest/src"
cp -r integration/mount/testdata "$guest/src/integration/mount"
cp scripts/kernels/init.sh "$guest/init"
GOARCH=$goarch CGO_ENABLED=0 go build -ldflags '-s -w' -o "$guest/src/bin/tlogfs" ./cmd/tlogfs
GOARCH=$goarch CGO_ENABLED=0 go build -ldflags '-s -w -buildid=other' -o "$guest/src/bin/tlogfs-other" ./cmd/tlogfs
GOARCH=$goarch CGO_ENABLED=0 go test -c -ldflags '-s -w' -o "$guest/src/mount.test" ./integration/mount
printf '%s\0' -test.parallel=2 -test.timeout=2h -script-timeout=20m "$@" >"$guest/src/flags"
chmod -R a+rX "$guest"
pack "$guest" | cat "$image/root.cpio" - >"$work/initrd"
mke2fs -q -t ext4 -E lazy_itable_init=0 "$work/disk" 4G >/dev/null

# The disk ignores flushes, because these tests kill processes and never the machine.
# With norandmaps each program has the same addresses every time, so the emulator can reuse its translations.
"${qemu[@]}" -accel tcg -smp 2 -m 4G -nodefaults -nic none -display none -serial stdio -no-reboot \
	-kernel "$image/kernel" -initrd "$work/initrd" -append "console=$console loglevel=3 panic=-1 mitigations=off norandmaps" \
	-drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" </dev/null | tee "$work/console"
grep -aq '^kernels: the tests exited with status 0' "$work/console"
