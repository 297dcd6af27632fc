serve() {
	: >out
	tlogfs serve --data ./data --mount ./mnt >out 2>&1 &
	daemon=$!
	eventually grep -q ready out
}

example() {
	serve
	echo started >>mnt/app.log
	tail -f -s 0.01 mnt/app.log >tailed &
	tail=$!
	cat mnt/app.log@since=10m,follow >followed &
	for line in started more; do
		for file in tailed followed; do eventually says $line cat $file; done
		[[ $line == more ]] || echo more >>mnt/app.log
	done
	chmod a-w mnt/app.log
	wait $!
	setfattr -n user.tlog.archive mnt/app.log
	eventually is archived get state mnt/app.log
	kill $tail
	exec 3<mnt/app.log
	kill -9 $daemon
	wait $daemon || true
	serve
	is 'started more' cat mnt/app.log
	is started head -n 1 <&3
	kill -INT $daemon
	wait $daemon
	is '' ls -A mnt
}

refusals() {
	serve
	append mnt/log x
	fails 'in use' tlogfs serve --data data --mount other
	fails 'in use' tlogfs serve --data other --mount mnt
	fails 'inside the mount point' tlogfs serve --data other/data --mount other
	fails 'inside the mount point' tlogfs serve --data data2 --mount other --archive-root "file://$PWD/other/archive"
	fails 'holds files' tlogfs serve --data other --mount data
	fails 'not a directory' tlogfs serve --data other --mount out
	fails 'mnt: operation not permitted' setpriv --bounding-set -sys_admin tlogfs serve --data other --mount new/mnt
	is 'data mnt out' ls
	is x cat mnt/log
	umount mnt
	wait $daemon
}

no_device() {
	fails '/dev/fuse: permission denied' tlogfs serve --data data --mount mnt
	is '' ls
}
