# nodes: 3
# A job that was started with `> log 2>&1` has no O_APPEND and checks no write. It must lose no line.
mkfifo "$WORK/input"
sh -c 'while read -r line; do echo "out$line"; echo "err$line" >&2; echo "$line" >"$0"; done; true' "$WORK/done" <"$WORK/input" >log 2>&1 &
exec 3>"$WORK/input"
step() {
	echo "$1" >&3
	eventually is "$1" cat "$WORK/done"
}
step 1
echo marker >>"$N2/log"
step 2
put rotate log.1 "$N2/log"
step 3
exec 3>&-
wait $!
is 'out1 err1 marker out2 err2' cat log.1
is 'out3 err3' cat log
