# needs: jq python3
append log 0 1 2
middle=$(date +%s.%N)
append log 3 4
at() { date -d "@$middle" "$@"; }

is '2 3 4' cat log@record=2
is '' cat log@record=5
is '' cat log@record=99
is '3 4' cat log@offset=6
is ' 3 4' cat log@offset=5
is '' cat log@end
is '0 1' cat log@before=2
is '1 2' cat log@RECORD=1,before=3
is '' cat log@record=3,before=1
is '0 1 2 3 4' cat log@local
is '0 1 2 3 4' cat log@since=10m
is '0 1 2 3 4' cat log@since=2001-02-03
is '' cat log@since=2200-01-01
is '' cat log@until=1h
for time in '2 hours ago' yesterday "$((${middle%.*} - 60))"; do is '0 1 2 3 4' cat "log@since=$time"; done
for time in "$(at -u +%FT%T.%NZ)" "$(at -u +%Ft%T.%Nz)" "$(at +'%F %T.%N')" "$(at +%FT%T.%N)" "$(TZ=XXX-5:30 at --rfc-3339=ns)" "$(TZ=XXX+8 at +'%F %T.%N %z')"; do
	is '3 4' cat "log@since=$time"
	is '0 1 2' cat "log@until=$time"
done

# Programs that seek, or trust a file's size, read views too.
is '3 4' tail -n 2 log@record=1
is 4 tail -c 2 log@record=1
is 1 bash -c 'head -n 1 log@record=1 2>&1'
is '1 - 2 3 4' bash -c '{ head -n 1; echo -; cat; } <log@record=1'
is '3 4' tail -c +5 log@record=1
seq 30000 | dd of=long bs=1000 iflag=fullblock status=none
for view in long@offset=1234 long@json,record=3; do
	cmp <(tac "$view") <(cat "$view" | tac)
	cmp <(tail -n 3 "$view") <(cat "$view" | tail -n 3)
done
is 30000 bash -c "tail -n 1 -f -s 0.01 --pid $((1 << 22)) long@record=5 2>&1" # tail must not report a truncation.
rm long
is '8 log@record=1' wc -c log@record=1
is 3 grep 3 log@record=1
is '4 3' tac log@record=3
cp log@record=3 "$WORK/out"
is '3 4' cat "$WORK/out"
cat log@record=3 >part
is '3 4' cat part
python3 -c 'import shutil, sys; shutil.copyfile("log@record=4", sys.argv[1])' "$WORK/py"
is 4 cat "$WORK/py"
sendfile() { python3 -c 'import os, sys; os.sendfile(1, os.open(sys.argv[1], os.O_RDONLY), None, 99)' "$1"; }
is 4 sendfile log@record=4
append unseen 1
is 1 sendfile unseen
append unseen 2
is '1 2' sendfile unseen
rm unseen
ln -s log current
is 4 cat current@record=4
ln -s log@record=4 last
is 4 cat last
rm current last part

# Views are read-only and never listed.
is log ls
fails EPERM append log@follow x
fails EPERM chmod a-w log@follow
fails EPERM put ack pipelined log@follow
fails EPERM rm log@follow
fails EPERM mv log@follow other
append other x
fails EPERM mv other log@follow
fails EPERM put rotate log@follow other
ln -s log current
for view in log@json log@record=x current@follow; do
	fails 'is a view of' tlogfs append "$view" x
	fails 'is a view of' tlogfs mkdir "$view"
	fails 'is a view of' tlogfs mv other "$view"
done
rm current
is 'log other' ls
is open get state log
fails ENOENT cat missing@follow
mkdir dir
fails ENOENT cat dir@follow

# Any other name is ordinary, and stays so when a log is made that it could be a view of.
for name in log@tty1 log@json=1 later@json dir@follow; do
	tlogfs append "$name" x
	is x cat "$name"
done
append later y
tlogfs append later@json z
is 'x z' cat later@json
mv log@tty1 later@json
is x cat later@json
rm log@json=1 later@json later dir@follow

while IFS='|' read -r options cause; do
	fails EINVAL cat "log@$options"
	says "$cause" get error log
done <<-'END'
	record=x|not a whole number
	record=-1|not a whole number
	before=|not a whole number
	since=soon|not a time
	since=10|not a time
	since=01.02.2027|not a time
	until=2027-02-30|not a time
	record=1,end|only one of
	pointer=nobody|no pointer nobody
END

# The json option gives an object for each record.
printf 'tab\t"ü"' >>mixed
printf '\xff\0' >>mixed
is "0 n1 $UID" jq -r '.record, .node, .uid' mixed@json,before=1
cmp <(jq -j .text mixed@json,before=1 && jq -j .base64 mixed@json,record=1 | base64 -d) mixed
jq -r .time log@json | sort -c
is '3 4' cat "log@since=$(jq -r .time log@json,record=3,before=4)"

# follow delivers records as they commit, and ends when the view or the log does.
cat log@record=4,follow >"$WORK/all" &
all=$!
cat log@follow,record=6,before=7 >"$WORK/one" &
one=$!
cat log@follow,local >"$WORK/local" &
local=$!
cat log@end,follow >"$WORK/end" &
end=$!
eventually says log@end readlink "/proc/$end/fd/3"
append log 5
eventually is '4 5' cat "$WORK/all"
append log 6 7
wait $one
is 6 cat "$WORK/one"
is '0 1 2' cat "log@follow,until=$(at -u +%FT%T.%NZ)"
chmod a-w log
wait $all $local $end
is '4 5 6 7' cat "$WORK/all"
is '5 6 7' cat "$WORK/end"
cmp log "$WORK/local"

# Deleting a log ends its follow views as closing it does.
cat other@follow >"$WORK/deleted" 2>&1 &
eventually is x cat "$WORK/deleted"
rm other
wait $!
is x cat "$WORK/deleted"

setfattr -n user.tlog.archive log
eventually is archived get state log
is '5 6' cat log@record=5,before=7,follow
is '0 1 2' cat "log@until=$(at -u +%FT%T.%NZ),local"
