# nodes: 3
# needs: python3
# Buffered writers on three nodes tear no line, and 100 rotations under them lose none.
put framing lines .
: >app.log
chmod 640 app.log
put retain.age 30d app.log
writers=()
for mount in "$N1" "$N2" "$N3"; do
	python3 - "$mount/app.log" "$WORK/stop" "${#writers[@]}" >"$WORK/count${#writers[@]}" <<-'END' &
		import os, sys, time
		path, stop, writer = sys.argv[1:]
		with open(path, "ab", buffering=0) as log:
		    count, buffer = 0, b""
		    while not os.path.exists(stop):
		        while len(buffer) < 4096:
		            buffer += f"{writer} {count} {'x' * (count % 97)}.\n".encode()
		            count += 1
		        buffer = buffer[log.write(buffer[:4096]):]
		        time.sleep(0.005)
		    log.write(buffer)
		print(count)
	END
	writers+=($!)
done
for writer in 0 1 2; do eventually grep -q "^$writer " app.log; done
mounts=("$N1" "$N2" "$N3")
for round in $(seq -f %03g "$(scaled 100 10)"); do
	eventually test -s app.log
	put rotate "app.log.$round" "${mounts[10#$round % 3]}/app.log"
done
touch "$WORK/stop"
for writer in "${writers[@]}"; do wait "$writer"; done

counts=$(cat "$N3"/app.log.* "$N3/app.log" | awk '
	NF != 3 || $2 != next_line[$1]++ || length($3) != $2 % 97 + 1 { print "torn or out of order: " $0; exit 1 }
	END { print next_line[0], next_line[1], next_line[2] }')
is "$counts" cat "$WORK"/count?
echo "lines by writer: $counts"
is closed get state "app.log.$round"
is 640 stat -c %a "$N2/app.log"
is 30d get retain.age "$N2/app.log"
fails EEXIST put rotate app.log.001 app.log
is open get state app.log
