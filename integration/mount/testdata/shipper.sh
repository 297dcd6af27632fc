# nodes: 3
# needs: rsyslogd
# serve: --segment-size 4096
# The shipper of the recipes gets each line once, through rotations, a trim and its own restart.
mkdir "$WORK/spool"
recipe rsyslog imfile "$N2" | sed "s|/var/spool/rsyslog|$WORK/spool|; s|/var/log/|$WORK/|" >"$WORK/shipper.conf"
start() {
	rsyslogd -n -f "$WORK/shipper.conf" -i "$WORK/shipper.pid" &
	shipper=$!
}
shipped() { awk '{ print $NF + 0 }' "$WORK/events.log"; }
count=0
write() {
	for _ in {1..40}; do printf '%0200d\n' $((++count)); done >>events.log
}
arrive() { eventually is "$(seq -s ' ' $count)" shipped; }

write
start
arrive
for round in 1 2 3; do
	put rotate "events.log.$round" events.log
	write
	arrive
done

kill "$shipper"
wait "$shipper"
write
start
arrive

put retain.idle-reader 1s events.log
put retain.records 1 events.log
trimmed() { (($(get first events.log) > 0)); }
eventually trimmed
write
arrive
