# nodes: 3
# needs: flock
append log x
exec 3<log
flock 3
for mount in "$N1" "$N2"; do
	if flock -n -s "$mount/log" true 3<&-; then false; fi
done
if flock -w 0.1 "$N2/log" true 3<&-; then false; fi
flock -s 3
flock -n -s "$N2/log" true 3<&-
flock "$N3/log" touch "$WORK/taken" 3<&- &
eventually says "$N3/log" readlink "/proc/$!/fd/3"
eventually waiting $!
test ! -e "$WORK/taken"
exec 3<&-
wait $!
test -e "$WORK/taken"

# A lock is free as soon as its holder has exited.
for round in $(seq "$(scaled 30 2)"); do
	for mount in "$N1" "$N1" "$N2"; do flock -n "$mount/log" true; done
done

# Under the lock, reading the last number and appending the next is safe.
echo 0 >counter
counters=()
rounds=$(scaled 10 2)
for mount in "$N1" "$N2" "$N3"; do
	for round in $(seq "$rounds"); do
		flock "$mount/counter" sh -c 'echo $(($(tail -n 1 "$0") + 1)) >>"$0"' "$mount/counter"
	done &
	counters+=($!)
done
for counter in "${counters[@]}"; do wait "$counter"; done
cmp counter <(seq 0 $((3 * rounds)))
