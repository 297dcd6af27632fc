# serve: --allow-other
# needs: root setpriv jq
# tlogfs status works for whoever can read the path, although only the daemon's user can reach the socket.
unset TLOGFS_CERTS TLOGFS_NAME
mkdir dir
append dir/log a b
install -o 2001 -m 600 <(echo x) dir/private
eve test ! -w "$DATA/api.sock"
says open eve tlogfs status dir/log
is '"open" 2' jq '.state, .next' <(eve tlogfs status --json "$N1/dir/log")
says log eve tlogfs status dir
says open ann tlogfs status dir/private
if eve tlogfs status dir/private; then false; fi

# A reader that holds records back is listed with its own pid and uid.
ann bash -c 'exec 3<dir/log; echo $$; exec sleep infinity' >"$WORK/pid" &
eventually test -s "$WORK/pid"
put retain.records 0 dir/log
holding() { get status dir/log | jq -r '.readers.holding[] | .host, .pid, .uid, .record'; }
eventually is "$HOST $(cat "$WORK/pid") 2001 0" holding
