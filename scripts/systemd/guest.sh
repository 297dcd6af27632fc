#!/bin/bash
# The steps of scripts/systemd.sh. The machine runs this at the end of each of its three boots.
set -Eeuo pipefail
export PATH=/usr/sbin:/usr/bin SYSTEMD_PAGER=
node=/mnt/tlogfs client='/mnt/web logs' certs=/etc/tlogfs/certs results=/var/log/test
client_unit='tlogfs-mount@mnt-web\x20logs.service'
daemons=(tlogfs.service "$client_unit")
# Each logger writes a log of its own name.
declare -A loggers=([node-holds]=$node [node-reopens]=$node [client-holds]=$client [client-reopens]=$client)

step() { echo "systemd: $(cut -d ' ' -f 1 /proc/uptime) s: $*"; }

fail() {
	trap - ERR
	echo "systemd: FAILED: $*"
	journalctl --no-pager --output short-monotonic --lines 4000 | grep -Ei 'tlogfs|mnt|logger|ordering cycle' | cut -c 1-300 | tail -n 90
	systemctl poweroff --force
	exit 1
}
trap 'fail "line $LINENO: $BASH_COMMAND"' ERR

await() {
	local deadline=$((SECONDS + 300))
	until "$@"; do
		((SECONDS < deadline)) || fail "timed out: $*"
		sleep 0.5
	done
}

not() { ! "$@"; }

# refused PATTERN COMMAND... requires a command to fail, and to say why.
refused() {
	local said
	if said=$("${@:2}" 2>&1) || [[ $said != *$1* ]]; then fail "${*:2} said '$said', and not '$1'"; fi
	echo "$said"
}

property() { systemctl show --value --property "$2" "$1"; }
is_mounted() { findmnt --nocanonicalize --mountpoint "$1" >/dev/null; }
has_restarted() { [[ $(property "$1" MainPID) != "$2" ]] && systemctl --quiet is-active "$1"; }
has_acked() { (($(wc -l <"$results/$1.acked") >= $2)); }
has_processes() { pgrep --exact tlogfs >/dev/null || pgrep --exact tlog-holder >/dev/null; }
has_stray() { grep -qsx stray "$1"*; }
has_voters() { (($(tlogfs node ls --data /srv/data/n1 | grep -cE 'voter|leader') == $1)); }

# progress waits until each of some loggers has written more lines.
progress() {
	local name
	local -A before
	for name; do before[$name]=$(wc -l <"$results/$name.acked"); done
	for name; do await has_acked "$name" $((before[$name] + 3)); done
}

# add_logger NAME DIR UNIT_LINE makes a service that is ordered only by that line.
add_logger() {
	touch "$results/$1.acked"
	printf '%s\n' '[Unit]' "$3" '[Service]' "ExecStart=/test/logger.sh ${1#*-} \"$2/$1\"" '[Install]' WantedBy=multi-user.target \
		>"/etc/systemd/system/logger-$1.service"
}

# syslog WORD has rsyslog write 20 lines to both mounts.
syslog() { seq -f "$1-%g" 20 | tee -a "$results/syslog.sent" | logger --socket /run/test.socket --tag test; }

check_syslog() {
	await cmp -s "$results/syslog.sent" "$node/syslog"
	await cmp -s "$results/syslog.sent" "$client/syslog"
}

# check_loggers stops them, and requires that no write failed and that each log is just the lines that were written.
check_loggers() {
	local name
	systemctl stop 'logger-*'
	for name in "${!loggers[@]}"; do
		[[ ! -s $results/$name.failed ]] || fail "$name could not write $(head -n 3 "$results/$name.failed")"
		cmp "$results/$name.acked" "${loggers[$name]}/$name"
		(($(grep -c -e -last "$results/$name.acked") == 2)) || fail "$name lacks a last line"
		echo "$name: $(wc -l <"$results/$name.acked") lines, each once and in order"
	done
}

start_peer() {
	systemd-run --quiet --unit "peer$1" --service-type notify \
		tlogfs serve --data "/srv/data/n$1" --name "n$1" --listen "127.0.0.1:747$1" --certs $certs --join 127.0.0.1:7471
}

install_first_release() {
	step 'install and enable the first release'
	# The data directory's disk comes late, and the boot does not wait for it.
	printf '%s\n' '[Service]' Type=oneshot RemainAfterExit=yes 'ExecStart=sleep 5' >/etc/systemd/system/slow-disk.service
	echo '/dev/vdc /srv/data ext4 nofail,x-systemd.device-timeout=600,x-systemd.requires=slow-disk.service' >>/etc/fstab
	mount --mkdir /dev/vdc /srv/data
	dpkg --install /test/first.deb
	mkdir -p $certs
	tlogfs certs $certs n1 n2 n3
	printf '%s\n' TLOGFS_DATA=/srv/data/n1 TLOGFS_NAME=n1 TLOGFS_LISTEN=127.0.0.1:7471 TLOGFS_CERTS=$certs \
		TLOGFS_PEERS=n1=127.0.0.1:7471 TLOGFS_WRITE_TIMEOUT=5m >>/etc/default/tlogfs
	add_logger first-reopens $node ''
	systemctl enable --now tlogfs
	systemctl start logger-first-reopens
	progress first-reopens
}

upgrade_first_release() {
	step 'upgrade it, while its daemon unmounts under a logger'
	exec 7>>$node/held
	dpkg --force-confold --install /test/new.deb 7>&- | tee /tmp/said 7>&-
	exec 7>&-
	grep -q "process $$) has a file open" /tmp/said
	progress first-reopens
	systemctl stop logger-first-reopens
	await has_every_first_line
	wc -l $results/first-reopens.{acked,failed} $node/first-reopens*
	[[ $(tr '\0' '\n' <"/proc/$(property tlogfs MainPID)/environ" | grep ^HOME=) == HOME=/root ]]
}

# A write that failed as the old daemon stopped may have been appended.
has_every_first_line() { cmp -s <(sort $results/first-reopens.acked) <(cat $node/first-reopens* | grep -vxFf $results/first-reopens.failed | sort); }

mount_client() {
	step 'mount as a client, by hand and from fstab'
	mkdir $node/web "$client" /mnt/other
	tlogfs certs --host $certs web1 --path /web
	refused 'nobody' mount -t tlogfs 127.0.0.1:7471:/web /mnt/other -o certs=$certs,name=nobody
	mount -t tlogfs 127.0.0.1:7471:/web /mnt/other -o certs=$certs,name=web1,ro,noexec
	refused 'Read-only' touch /mnt/other/a
	findmnt --options noexec /mnt/other
	systemctl --quiet is-active tlogfs-mount@mnt-other
	umount /mnt/other
	await not systemctl --quiet is-active tlogfs-mount@mnt-other
	rmdir /mnt/other
	printf '%s\n' "127.0.0.1:7471:/web /mnt/web\\040logs tlogfs certs=$certs,name=web1,allow_other,write-timeout=5m,_netdev 0 0" >>/etc/fstab

	add_logger node-holds $node After=tlogfs.target
	add_logger node-reopens $node After=tlogfs.target
	add_logger client-holds "$client" ''
	add_logger client-reopens "$client" "RequiresMountsFor=\"$client\""
	# This one starts after the mount, and then nothing holds the mount back for it at shutdown but its open file.
	sed -i "/^ExecStart/i ExecStartPre=sh -c 'until mountpoint -q \"$client\"; do sleep 1; done'" /etc/systemd/system/logger-client-holds.service
	cat >/etc/rsyslog.d/test.conf <<-CONF
		input(type="imuxsock" socket="/run/test.socket" ruleset="test")
		template(name="line" type="string" string="%msg:2:\$%\n")
		ruleset(name="test") {
			action(type="omfile" file="$node/syslog" template="line")
			action(type="omfile" file="$client/syslog" template="line")
		}
	CONF
	systemctl enable logger-{node,client}-{holds,reopens}
	mount -a
	mount -a
	refused 'already mounted' mount "$client"
	systemctl restart rsyslog logger-{node,client}-{holds,reopens}
	syslog start
	progress "${!loggers[@]}"
}

crash_and_upgrade() {
	local devices unit signal pid pids
	devices=$(stat --format %d $node "$client")
	for unit in "${daemons[@]}"; do
		# Go treats a SIGSEGV that it is sent as it does a panic that nothing recovers.
		for signal in KILL SEGV; do
			step "SIG$signal to $unit"
			pid=$(property "$unit" MainPID)
			kill -s $signal "$pid"
			syslog "$unit-$signal"
			await has_restarted "$unit" "$pid"
			progress "${!loggers[@]}"
		done
	done
	step 'upgrade the package'
	pids=("$(property "${daemons[0]}" MainPID)" "$(property "${daemons[1]}" MainPID)")
	dpkg --install /test/new.deb
	has_restarted "${daemons[0]}" "${pids[0]}"
	has_restarted "${daemons[1]}" "${pids[1]}"
	syslog upgraded
	progress "${!loggers[@]}"
	[[ $(stat --format %d $node "$client") == "$devices" ]]
	check_syslog
}

check_reboot() {
	local unit
	step 'check the shutdown and the boot'
	if journalctl --boot -1 | grep -E 'ordering cycle|(tlogfs|logger).*timed out'; then fail 'the shutdown was not clean'; fi
	if journalctl --boot | grep -E 'ordering cycle|Failed to.*tlogfs'; then fail 'the boot was not clean'; fi
	for unit in "${daemons[@]}"; do
		(($(property "$unit" ActiveEnterTimestampMonotonic) < $(property rsyslog InactiveExitTimestampMonotonic)))
	done
	(($(property srv-data.mount ActiveEnterTimestampMonotonic) < $(property tlogfs InactiveExitTimestampMonotonic)))
	syslog rebooted
	progress "${!loggers[@]}"
	check_syslog
	check_loggers
	systemctl disable logger-{node,client}-{holds,reopens}
	systemctl stop syslog.socket rsyslog
}

keep_strays() {
	local dir
	step 'the bare mount points are protected, and strays are kept'
	umount "$client" $node
	await not has_processes
	for dir in $node "$client"; do
		refused 'not permitted' touch "$dir/a"
		chattr -i "$dir"
		echo stray >"$dir/a"
	done
	systemctl start tlogfs
	mount "$client"
	await has_stray $node/a.stray-n1-
	await has_stray "$client/a.stray-web1-"
}

check_boot_without_quorum() {
	step 'the boot has finished without a quorum'
	systemctl --quiet is-active tlogfs rsyslog
	is_mounted $node
	[[ $(property tlogfs StatusText) == *quorum* ]]
	start_peer 2
	await is_mounted "$client"
	echo back >>"$client/back"
	grep -qx back $node/web/back
}

remove_package() {
	step 'remove the package while files are open, and one daemon is stopped'
	exec 7>>"$client/back" 8>>$node/held
	systemctl stop "$client_unit" peer2
	has_processes
	dpkg --remove tlogfs 7>&- 8>&-
	await not has_processes
	not grep fuse.tlogfs /proc/mounts
	rmdir $node "$client"
}

mkdir -p $results
echo >>$results/boots
case $(wc -l <$results/boots) in
1)
	install_first_release
	upgrade_first_release
	mount_client
	crash_and_upgrade
	step 'reboot under the loggers'
	systemctl reboot
	;;
2)
	check_reboot
	keep_strays
	step 'add two nodes, and reboot without them'
	start_peer 2
	start_peer 3
	await has_voters 3
	sed -i s/write-timeout=5m/write-timeout=5s/ /etc/fstab
	systemctl reboot
	;;
3)
	check_boot_without_quorum
	remove_package
	step 'done'
	echo 'systemd: all steps passed'
	systemctl poweroff --force
	;;
esac
