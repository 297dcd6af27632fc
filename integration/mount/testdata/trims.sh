# nodes: 3
# serve: --segment-size 4096
# tail -F and a follower run through 100 trims, on the writer's node and on another.
: >log
put retain.records 1 log
put pointer.step end log
readers=(tail-here tail-there follow-here follow-there)
tail -n +1 -s 0.01 -F log >"$WORK/tail-here" 2>&1 &
tail -n +1 -s 0.01 -F "$N2/log" >"$WORK/tail-there" 2>&1 &
cat log@follow >"$WORK/follow-here" &
cat "$N3/log@follow" >"$WORK/follow-there" &
exec 3>>log
echo start | tee "$WORK/all" >&3
for reader in "${readers[@]}"; do eventually cmp "$WORK/all" "$WORK/$reader"; done

# Moving a pointer makes the leader apply retention at once.
trimmed() { put pointer.step end log && (($(get first log) > first)); }
for round in $(seq "$(scaled 100 5)"); do
	first=$(get first log)
	for part in 1 2 3; do printf "%$((2000 + round))s\n" "$round.$part" | tee -a "$WORK/all" >&3; done
	eventually trimmed
done
for reader in "${readers[@]}"; do eventually cmp "$WORK/all" "$WORK/$reader"; done

drop retain.records log
base=$(get base-offset log)
size=$(($(stat -c %s "$WORK/all") - base))
for mount in "$N1" "$N2" "$N3"; do
	is "$size" stat -c %s "$mount/log"
	is "$size $mount/log" wc -c "$mount/log"
	cmp "$mount/log" <(tail -c "$size" "$WORK/all")
done
