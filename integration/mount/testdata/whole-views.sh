# needs: rsync tar less python3 prlimit timeout
# No tool takes part of a view for the whole.
mkdir binary

# The manual advises this copy before the last replica of a log is removed. Linux 6.1 does it with a splice.
head -c 3M /dev/urandom >"$WORK/big"
cp "$WORK/big" binary/big
cp binary/big@local binary/copy
cmp "$WORK/big" binary/copy

put framing lines .
seq -f 'line %060g' 3000 >log

# copy TOOL VIEW FILE: the tool copies the view to the file.
copy() {
	case $1 in
	cp) cp "$2" "$3" ;;
	rsync) rsync -I "$2" "$3" ;;
	tar) tar -cf "$3.tar" "$2" && tar -xOf "$3.tar" >"$3" ;;
	less) less "$2" >"$3" ;;
	python) python3 -c 'import shutil, sys; shutil.copyfile(*sys.argv[1:])' "$2" "$3" ;;
	esac
}
export -f copy
tools=(cp rsync tar less python)

for view in log@since=1h log@local log@json; do
	cat $view | cat >"$WORK/want"
	is 3000 grep -c '' "$WORK/want"
	for tool in "${tools[@]}"; do
		copy "$tool" $view "$WORK/$tool"
		cmp "$WORK/want" "$WORK/$tool"
		rm -f "$WORK/$tool"
	done
done

# bounded_copy SECONDS TOOL VIEW FILE is copy with limits, because a view may claim an enormous size.
bounded_copy() { timeout "$1" prlimit --core=0 --fsize=$((128 << 20)) bash -c 'copy "$@"' copy "${@:2}"; }

# The follow view of an open log has no end, so a tool may fail or wait, and must not succeed.
copiers=()
for tool in "${tools[@]}"; do
	if bounded_copy 3 "$tool" log@follow "$WORK/followed-$tool"; then echo "$tool took a part for the whole" && false; fi &
	copiers+=($!)
done
for copier in "${copiers[@]}"; do wait "$copier"; done

# Where the size may be unknown, a tool gets the whole view or fails.
chmod a-w log
seq -f '%01000.0f' "$(scaled 30000 3000)" >binary/large
for view in log@follow binary/large@json; do
	cat $view | cat >"$WORK/want"
	for tool in "${tools[@]}"; do
		if bounded_copy 45 "$tool" $view "$WORK/$tool"; then cmp "$WORK/want" "$WORK/$tool"; fi
		rm -f "$WORK/$tool"
	done
done
