#!/bin/sh
# Serves a GlusterFS volume of three replicas from the directory $1, and mounts it on $1/mnt.
# gluster.go runs this as the first process of new namespaces, which hide all that it changes from the host.
set -eu
[ $$ = 1 ] || {
	echo "this script must be the first process of new namespaces" >&2
	exit 1
}
cd "$1"
mkdir state log mnt brick1 brick2 brick3
mount -t tmpfs tmpfs /run
mount --bind state /var/lib/glusterd
mount --bind log /var/log/glusterfs
# This namespace's copies of the host's mounts would keep those alive.
umount --all --lazy --no-canonicalize --types fuse.tlogfs

# GlusterFS refuses bricks on localhost and 127.0.0.1.
hostname gluster
printf '127.0.0.1 localhost\n127.0.1.1 gluster\n' >hosts
mount --bind hosts /etc/hosts
ip link set lo up

glusterd
gluster --mode=script volume create bench replica 3 "gluster:$1/brick1" "gluster:$1/brick2" "gluster:$1/brick3" force
gluster --mode=script volume start bench
mount -t glusterfs gluster:/bench mnt

# The mount works as soon as two bricks answer, and must not be measured without the third.
until [ "$(cat mnt/.meta/graphs/active/bench-client-*/private | grep -c '^connected = 1')" = 3 ]; do
	sleep 0.1
done
echo "gluster ready"
exec sleep infinity
