# The machine's own logs and a binary file are copied in with cat, cp and tee, and must read the same as the originals.
load() {
	mkdir "$REAL" cat cp tee
	for file in /var/log/*.log; do if [[ -r $file ]]; then cat "$file" >"$REAL/${file##*/}"; fi; done
	head -c 3M /dev/urandom >"$REAL/binary"
	head -c "${MIB}M" /dev/urandom >"$REAL.big"
	cp "$REAL.big" cp/big
	for file in "$REAL"/*; do
		cat "$file" >>"cat/${file##*/}"
		cp "$file" cp
		tee -a "tee/${file##*/}" <"$file" >/dev/null
	done
}
close() { chmod a-w ./*/*; }
archive() {
	setfattr -n user.tlog.archive ./*/*
	for log in */*; do PATIENCE=$((45 + MIB / 10)) eventually is archived get state "$log"; done
}
summary() {
	wc -lc <"$1"
	grep -ac in "$1" || true
	tail -n 7 "$1"
	tail -f -s 0.01 --pid $((1 << 22)) "$1" # No process has that id, so tail exits after one poll.
}
compare() {
	cmp "$REAL.big" cp/big
	cmp <(tail -n 7 "$REAL.big") <(tail -n 7 cp/big)
	for file in "$REAL"/*; do
		summary "$file" >"$WORK/want"
		for log in */"${file##*/}"; do
			cmp "$file" "$log"
			summary "$log" | cmp - "$WORK/want"
		done
	done
}
