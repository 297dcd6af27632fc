# needs: inotifywait
# A second writer of a log has an inode of its own, and programs must not notice that.
exec 3>>log 4>>log 5>>log
inode=$(stat -c %i log)
for fd in 3 4 5; do
	is "$inode" stat -L -c %i "/proc/self/fd/$fd"
	echo "fd$fd" >&"$fd"
	echo "stdout$fd" >&"$fd" >>/dev/stdout
	(test -f log && echo "proc$fd" >>"/proc/self/fd/$fd")
done
is 'fd3 stdout3 proc3 fd4 stdout4 proc4 fd5 stdout5 proc5' cat log
cmp log /proc/self/fd/5
is "$(stat -c %s log)" stat -L -c %s /proc/self/fd/4

# Watchers of the log and of its directory get events for every writer.
for watched in log .; do
	for fd in 3 5; do
		inotifywait -e modify -t 45 "$watched" >/dev/null 2>"$WORK/watch-$watched$fd" &
		eventually grep -q established "$WORK/watch-$watched$fd"
		echo event >&"$fd"
		wait $!
	done
done
chmod a-w log
for fd in 3 4 5; do fails EPERM bash -c "echo late >&$fd"; done
exec 3>&- 4>&- 5>&-
rm log

# Racing to create a log, all writers end up in one, and only one wins an exclusive create.
rounds=$(scaled 10 2)
for round in $(seq "$rounds"); do
	writers=()
	for writer in {1..8}; do
		(
			for line in 1 2 3; do echo "$writer $line" >>"race$round"; done
			if (set -C && : >"only$round") 2>/dev/null; then echo "$round" >>"$WORK/winners"; fi
		) &
		writers+=($!)
	done
	for writer in "${writers[@]}"; do wait "$writer"; done
	is "$(echo {1..8}\ {1..3})" sort -s -k1,1 "race$round"
done
cmp <(seq "$rounds") "$WORK/winners"

# Under framing=lines a line waits for its newline, or for its own process to close.
: >lines
put framing lines lines
(
	exec >>lines
	printf 'one\ntw'
	is one cat lines
	/bin/echo child
	printf 'o\nthree'
	is 'one child two' cat lines
)
is 'one child two three' cat lines
is 4 get next lines
