#!/usr/bin/env bash
# Tests the .deb under a real systemd, in an emulated Debian 12 with no network. It installs, enables, upgrades,
# crashes, reboots and removes the package under running loggers, and checks every line.
# scripts/systemd/guest.sh has the steps.
#
# The script needs debootstrap, mke2fs and QEMU. Its first run builds the machine's disk, which takes root,
# from $DEBIAN_MIRROR, by default the mirror that apt uses.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/cache.sh
source scripts/cache.sh

die() {
	echo "$0: $*" >&2
	exit 2
}

for program in debootstrap mke2fs qemu-system-x86_64; do
	command -v "$program" >/dev/null || die "$program is missing; on Debian, install debootstrap, e2fsprogs and qemu-system-x86"
done

packages=attr,dbus,e2fsprogs,fuse3,iproute2,linux-image-cloud-amd64,procps,rsyslog,systemd,systemd-sysv,udev
# The name changes with the list, so that an image never lacks something that was added to it.
image=$cache/systemd/amd64-$(cksum <<<"$packages" | cut -d ' ' -f 1)
mkdir -p "$cache/systemd"
work=$(mktemp -d "$cache/systemd/run.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT

build_image() {
	local root=$work/root mirror
	((EUID == 0)) || die "the first run needs root, for debootstrap"
	echo "$0: building $image" >&2
	# shellcheck disable=SC2016 # apt expands the field
	mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
	[[ $mirror ]] || die "apt knows no Debian mirror; run apt-get update, or set DEBIAN_MIRROR"
	unshare --mount debootstrap --arch=amd64 --variant=minbase --include="$packages" bookworm "$root" "$mirror" >&2
	rm -rf "$root"/usr/share/{doc,info,locale,man}/* "$root"/var/cache/apt/archives/*.deb
	echo guest >"$root/etc/hostname"
	echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
	printf '%s\n' '/dev/vda / ext4 defaults 0 0' '/dev/vdb /test ext4 ro,x-systemd.device-timeout=600 0 0' >"$root/etc/fstab"
	# Each run brings its own steps, on the second disk.
	cat >"$root/etc/systemd/system/guest.service" <<-UNIT
		[Unit]
		After=multi-user.target
		[Service]
		ExecStart=/test/guest.sh
		StandardOutput=tty
		StandardError=tty
		TTYPath=/dev/ttyS0
		[Install]
		WantedBy=multi-user.target
	UNIT
	systemctl --root="$root" enable guest.service
	systemctl --root="$root" mask getty.target apt-daily{,-upgrade}.timer dpkg-db-backup.timer e2scrub_{all.timer,reap.service} fstrim.timer
	mkdir "$root/test" "$work/image"
	cp "$root"/boot/vmlinuz-* "$work/image/kernel"
	cp "$root"/boot/initrd.img-* "$work/image/initrd"
	mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$root" "$work/image/disk" 4G >/dev/null
	mv -T "$work/image" "$image"
}
[[ -d $image ]] || build_image

# The first release is packaged by its own script.
first_release=8444f4f
if [[ ! -f $cache/systemd/$first_release.deb ]]; then
	git clone --quiet --shared --no-checkout "$(git rev-parse --git-common-dir)" "$work/first"
	git -C "$work/first" checkout --quiet --detach "$first_release"
	"$work/first/scripts/package.sh" amd64 >&2
	mv "$work"/first/dist/*.deb "$cache/systemd/$first_release.deb"
fi
DIST=$work/dist scripts/package.sh amd64 >&2
mkdir "$work/test"
cp scripts/systemd/* "$work/test"
cp "$cache/systemd/$first_release.deb" "$work/test/first.deb"
cp "$work"/dist/*.deb "$work/test/new.deb"
mke2fs -q -t ext4 -d "$work/test" "$work/test.disk" 256M >/dev/null
mke2fs -q -t ext4 -E lazy_itable_init=0 "$work/data.disk" 2G >/dev/null

# The timeouts allow for a host that is busy.
boot=(systemd.show_status=error systemd.default_timeout_start_sec=600)
# The disks ignore flushes, because the steps kill processes and never the machine. scripts/kernels.sh explains norandmaps.
timeout --foreground "${TIMEOUT:-30m}" qemu-system-x86_64 -machine q35 -cpu Westmere -accel tcg -smp 1 -m 1G \
	-nodefaults -nic none -display none -serial stdio -kernel "$image/kernel" -initrd "$image/initrd" \
	-append "root=/dev/vda console=ttyS0 quiet mitigations=off norandmaps ${boot[*]}" \
	-drive "file=$image/disk,format=raw,if=virtio,snapshot=on" \
	-drive "file=$work/test.disk,format=raw,if=virtio,readonly=on" \
	-drive "file=$work/data.disk,format=raw,if=virtio,cache=unsafe" </dev/null | tee "$work/console"
grep -aq 'systemd: all steps passed' "$work/console"
