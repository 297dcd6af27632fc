#!/bin/bash
# This is the first process of the machine that scripts/kernels.sh starts. It runs the tests and powers off.
# If a step fails the kernel panics, which also ends the emulator.
set -euo pipefail
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
stty -opost
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
echo guest >/proc/sys/kernel/hostname
ip link set lo up
ulimit -n 65536

depmod
modprobe --all virtio_pci virtio_blk crc32c_generic ext4 fuse
chmod 666 /dev/fuse
mount -t ext4 /dev/vda /tmp
chmod 1777 /tmp

# The kernel may have left a line unfinished.
echo
echo "kernels: Linux $(uname -rm), with $(sed -n '/^KernelPageSize: */{s///p;q}' /proc/self/smaps) pages"
mapfile -d '' flags </src/flags
cd /src/integration/mount
status=0
# With CI=true a test that lacks a program fails, where it would otherwise be skipped.
CI=true TLOGFS_BINARY=/src/bin/tlogfs TLOGFS_OTHER_BINARY=/src/bin/tlogfs-other /src/mount.test "${flags[@]}" || status=$?
echo "kernels: the tests exited with status $status"
# Setting the terminal waits until its output has been sent.
stty opost
echo o >/proc/sysrq-trigger
sleep infinity
