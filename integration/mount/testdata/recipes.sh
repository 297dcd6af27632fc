# nodes: 3
# needs: rsyslogd logger logrotate flock gzip
eval "$(recipe sh framing)"
for host in N1 N2 N3; do
	cat >"$WORK/$host.conf" <<-END
		module(load="imuxsock" SysSock.Use="off")
		input(type="imuxsock" Socket="$WORK/$host.sock")
		$(recipe rsyslog all.log "${!host}")
	END
	rsyslogd -n -f "$WORK/$host.conf" -i "$WORK/$host.pid" &
done
messages=$(scaled 1000 50)
for host in N1 N2 N3; do
	eventually test -S "$WORK/$host.sock"
	seq "$messages" | logger -u "$WORK/$host.sock" -t $host &
done
from() { awk -v tag="$1:" '$(NF-1) == tag { print $NF }' syslog/all.log; }
for host in N1 N2 N3; do eventually is "$(seq -s ' ' "$messages")" from $host; done

recipe sh flock >"$WORK/consume"
chmod +x "$WORK/consume"
append jobs.log 1 2
eval "$(recipe sh "-v start")"
is '1 2' "$WORK/consume" "$N1/jobs.log" cat
append jobs.log 3
if "$WORK/consume" "$N2/jobs.log" false; then false; fi
is 3 "$WORK/consume" "$N3/jobs.log" cat
is '' "$WORK/consume" "$N1/jobs.log" cat
append jobs.log 4
is 4 "$WORK/consume" "$N1/jobs.log" sh -c 'cat && setfattr -n user.tlog.rotate -v jobs.old jobs.log && for i in 5 6 7 8 9; do echo $i >>jobs.log; done'
put rotate jobs.older jobs.log
append jobs.log 10
fails EBUSY rm jobs.older
is '5 6 7 8 9 10' "$WORK/consume" "$N2/jobs.log" cat
rm jobs.old jobs.older

exec 3>>"$N2/app.log"
echo old >&3
eval "$(recipe sh rotate.every)"
eval "$(recipe sh before-upgrade)"
echo new >&3
exec 3>&-
eventually is archived get state app.log.before-upgrade
is 'old new' cat app.log.* app.log

# logrotate runs repeatedly under a writer on another node. What logrotate is about to drop is saved first.
mkdir rotated
(
	trap 'reopen=1' HUP
	for ((i = 1, reopen = 1; ; i++)); do
		if ((reopen)); then reopen=0 && exec >>"$N2/rotated/app.log"; fi
		echo $i
		if [[ -e $WORK/stop ]]; then break; fi
	done
	echo $i >"$WORK/count"
) &
echo $! >"$WORK/app.pid"
recipe logrotate create "$N1/rotated" >"$WORK/create.conf"
for round in $(seq "$(scaled 10 4)"); do
	eventually test -s rotated/app.log
	if ((round > 3)); then zcat rotated/app.log.3.gz >>"$WORK/dropped"; fi
	logrotate -f -s "$WORK/state" "$WORK/create.conf"
done
eventually test -s rotated/app.log
echo "$N1/rotated/app.log {"$'\ncopytruncate\nrotate 1\ndateext\n}' >"$WORK/truncate.conf"
fails EPERM logrotate -f -s "$WORK/state" "$WORK/truncate.conf"
touch "$WORK/stop"
wait $!
cmp <(seq "$(cat "$WORK/count")") <(zcat -f "$WORK/dropped" rotated/app.log{.3.gz,.2.gz,.1,})
