# nodes: 3
# needs: logrotate gzip
# The recipe works six times although one descriptor is never reopened, and none of its lines is lost.
(trap '' HUP && echo $BASHPID >"$WORK/app.pid" && exec sleep infinity) &
eventually test -s "$WORK/app.pid"
recipe logrotate create | sed 's/rotate 3/rotate 9/' >"$WORK/recipe.conf"
exec 3>>"$N2/app.log"
for round in {1..6}; do
	echo $round >&3
	logrotate -f -s "$WORK/state" "$WORK/recipe.conf" 3>&-
done
echo 7 >&3
exec 3>&-
mapfile -t oldest_first < <(ls -r app.log*)
is 7 echo ${#oldest_first[@]}
is '1 2 3 4 5 6 7' zcat -f "${oldest_first[@]}"

# Without delaycompress the old log is deleted at once, and readers that lag still finish it.
seq 100000 >lagged.log
exec 3<lagged.log 4<"$N2/lagged.log"
for fd in 3 4; do is 1 head -c 2 <&$fd; done
printf '%s\n' "$N1/lagged.log {" 'rotate 1' create compress '}' >"$WORK/compress.conf"
logrotate -f -s "$WORK/state" "$WORK/compress.conf"
is 'lagged.log lagged.log.1.gz' echo lagged*
for fd in 3 4; do cat <&$fd | cmp - <(seq 2 100000); done
