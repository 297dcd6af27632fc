# nodes: 3
# needs: tar
# A consumer misses nothing at a rotation, and retention waits for it.
append log one
is one tlogfs consume log --pointer c -- cat
put retain.age 1s log
append log two
put rotate log.1 "$N2/log"
append log three
is 2 get first log
is 0 get base-offset log
sleep 2
fails EBUSY rm log.1
is 'two three' cat "$N3/log@pointer=c"
is 'two three' tlogfs consume "$N3/log" --pointer c -- cat
is 3 get pointer.c log.1
eventually is '' cat log.1

# A view of a series has its true size, archived logs included, and can be sought in.
put archive-on-close default .
for i in 0 1 2 3; do
	seq $((i * 30000 + 1)) $((i * 30000 + 30000)) >>big
	if ((i < 3)); then put rotate big.$i big; fi
done
eventually is archived get state big.1
seq 120000 >"$WORK/want"
cmp "$WORK/want" "$N2/big@series"
cmp "$WORK/want" <(tlogfs cat --series big)
is "$(stat -c %s "$WORK/want")" stat -c %s big@series
cmp "$WORK/want" <(tar cf - big@series | tar xOf -)
cmp <(tail -c 400000 "$WORK/want") <(tail -c 400000 big@series)
is "$(cat big@series,json | wc -c)" stat -c %s big@series,json
cmp <(cat big.0@json big.1@json big.2@json big@json) big@SERIES,json
cmp <(cat big.1 big.2) "big.2@series,record=$(get first big.1)"
cmp <(tail -c +11 big.2) big.2@series,offset=10
says '4 logs' tlogfs status big
says "$(get archived-to big.1)" tlogfs status big
says 'goes on in big' tlogfs status big.1

# A gap is an error, with its reason.
rm big.1
fails ERANGE cat big@series >/dev/null
says 'has a gap' get error big
fails 'has a gap' sh -c 'tlogfs cat --series big >/dev/null'
is "$(stat -c %s big.0)" stat -c %s "big@series,before=$(get next big.0)"

# Followers go on through rotations, also once the log that they opened has been deleted.
append live 1
cat "$N2/live@series,follow" >"$WORK/view" &
tlogfs cat --series --follow "$N3/live" >"$WORK/cat" &
tlogfs consume --follow --pointer f "$N3/live" -- cat >"$WORK/consume" &
followers=$(jobs -p)
for i in 2 3 4; do
	for follower in view cat consume; do eventually is "$(seq -s ' ' $((i - 1)))" cat "$WORK/$follower"; done
	put rotate live.old live
	append live $i
	eventually rm live.old
done
chmod a-w live
for follower in $followers; do wait "$follower"; done
is '1 2 3 4 1 2 3 4 1 2 3 4' cat "$WORK"/{view,cat,consume}
