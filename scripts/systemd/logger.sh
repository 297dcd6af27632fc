#!/bin/bash
# logger.sh holds|reopens LOG appends numbered lines until it is stopped, and lists on the root disk those that
# succeeded and those that failed. It writes its last line a second after SIGTERM, when the mount must still be there.
mode=$1 log=$2
results=/var/log/test/${log##*/}
exec 4>>"$results.acked" 5>>"$results.failed" 6<> <(:)
[[ $mode == reopens ]] || exec 3>>"$log" || echo open >&5

write() {
	if [[ $mode == reopens ]]; then echo "$1" >>"$log"; else echo "$1" >&3; fi
}
record() {
	if write "$1"; then echo "$1" >&4; else echo "$1" >&5; fi
}
pause() { read -r -t "$1" -u 6 || true; }

trap 'stopping=true' TERM
stopping=false
for ((i = 0; ; i++)); do
	record "$INVOCATION_ID-$i"
	! $stopping || break
	pause 0.2
done
pause 1
record "$INVOCATION_ID-last"
