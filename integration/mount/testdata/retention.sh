# serve: --segment-size 4096
# needs: jq
# fill LOG FROM TO appends numbered records of 500 bytes.
fill() { for ((i = $2; i < $3; i++)); do printf '%499d\n' $i; done >>"$1"; }
number() { head -n 1 "$1" | tr -d ' '; }
first_reaches() { (($(get first "$2") >= $1)); }

# The slowest pointer decides, and the minimum still holds.
fill log 0 100
put pointer.slow 30 log
put pointer.fast 90 log
put retain.records 25 log
eventually first_reaches 22 log
first=$(get first log)
((first <= 30))
is "$first" number log
is $((first * 500)) get base-offset log
size=$(((100 - first) * 500))
is "$size" stat -c %s log
is "$size log" wc -c log
is "$size" bash -c 'cat log | wc -c'
is 31 number log@offset=15500
for options in record=0 "record=$((first - 1))" offset=0 since=1d; do
	fails ERANGE cat "log@$options"
	says "first kept is record $first" get error log
done
fails ERANGE put pointer.late 0 log
fails ERANGE put export 'default from=0' log
put pointer.late start log
is "$first" get pointer.late log
drop pointer.late log

# An open reader holds records back as a pointer does, and keeps its offsets when the log is trimmed behind it.
exec 3<log
dd bs=500 count=$((50 - first)) status=none <&3 >/dev/null
drop pointer.slow log
is 1 jq .readers.count <(get status log)
is 50 number /dev/stdin < <(dd bs=500 count=1 status=none <&3)
cmp <(cat <&3) <(seq -f %499g 51 99)
eventually first_reaches 67 log
(($(get first log) <= 75))
is "$(get first log)" number log
fill log 100 101
is 100 number /dev/stdin < <(cat <&3)
exec 3<&-

# A write without O_APPEND goes by the size that a new open sees.
put retain.records 1000 log
printf '%499d\n' 101 | dd of=log conv=notrunc oflag=seek_bytes seek="$(stat -c %s log)" status=none
is 101 number log@record=101

# The archive of a trimmed log holds the records that were kept.
cp log "$WORK/kept"
chmod a-w log
put archive default log
eventually is archived get state log
cmp log "$WORK/kept"
fails ERANGE cat log@record=0

# An abandoned pointer shows with its lag, the hard cap overrides it, and its reader is told.
fill capped 0 10
put pointer.gone 2 capped
put retain.bytes 1000 capped
fill capped 10 200
is '"gone" 198 99000' jq '.pointers[] | .name, .lag, ."held-bytes"' <(get status capped)
exec 3<capped 4<capped@pointer=gone
put retain.max-bytes 20000 capped
eventually first_reaches 160 capped
fails ERANGE cat capped@pointer=gone
is 2 get pointer.gone capped
is true jq '.pointers[].overtaken' <(get status capped)
freed() { (($(get status capped | jq '."disk-bytes"') < 40000)); }
eventually freed
fails ERANGE cat <&3
fails ERANGE cat <&4
exec 3<&- 4<&-
put pointer.gone start capped
cmp capped capped@pointer=gone

# The cap holds even if the live segment is over it again whenever the leader checks.
: >busy
put retain.max-bytes 4096 busy
sealed() { get status busy | jq -e '.first == .next or .segments > .next - .first' >/dev/null; }
for round in 1 2 3; do
	dd if=/dev/zero bs=10000 count=1 status=none >>busy
	eventually sealed
done
first_reaches 2 busy

# Age empties an idle log, unless it is protected.
for name in protected aged; do fill $name 0 20; done
put protect until-archived protected
for name in protected aged; do put retain.age 1ms $name; done
eventually is 20 get first aged
is 0 stat -c %s aged
is 0 get first protected
put retain.age 1h aged
fill aged 20 21
is 20 number aged
