# nodes: 3
# serve: --allow-other
# needs: root setpriv
# A writer whose log was renamed away and deleted carries on under its old name only if it may write there.
chmod 777 .
mkfifo "$WORK/input"

# displace NAME COMMAND...: ann has NAME open while another node renames and deletes it and then runs the command.
# Her next write's result is printed.
displace() {
	install -o 2001 -m 644 /dev/null "$1"
	ann bash -c 'exec 3>>"$0"; echo before >&3; read -r; if echo after >&3; then echo written; else echo refused; fi' "$1" <"$WORK/input" &
	exec 3>"$WORK/input"
	eventually is before cat "$1"
	(cd "$N2" && mv "$1" old && rm old && "${@:2}") || return
	echo >&3
	wait $!
}

is written displace own install -o 2001 -m 600 /dev/null own
is after cat own
is written displace group install -g 3000 -m 660 /dev/null group
is after cat group
says '"uid":2001' cat group@json

is refused displace foreign install -o 2002 -m 644 /dev/null foreign
is '' cat foreign

closed_log() { install -o 2001 -m 644 /dev/null "$1" && chmod a-w "$1"; }
is refused displace closed closed_log closed
is '' cat closed

install -m 644 /dev/null roots
is refused displace link ln -s roots link
is '' cat roots
is refused displace directory mkdir -m 777 directory

# If no log has the name, a write that succeeds must still be found there.
result=$(displace missing true)
[[ $result == refused ]] || is after cat missing
