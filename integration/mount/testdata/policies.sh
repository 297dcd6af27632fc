# nodes: 3
# needs: awk
# operator: yes
rotated() { compgen -G "$1.2*" >/dev/null; }

# The audit job, as the docs give it.
eval "$(block series.md sh rotate.every | sed "s|/mnt/tlog|$N1|")"
append audit/all.log one
is 1d get rotate.every "$N2/audit/all.log"
: >other
fails EPERM rm -f audit/all.log
says 'nobody can remove it earlier' get error audit/all.log
fails EPERM mv other audit/all.log
fails EPERM put protect 1d audit
fails EPERM drop protect audit/all.log
fails EINVAL put expire.after 1d audit
says 'contradicts protect' get error audit
fails EINVAL put rotate.every 10ms audit

# dd writes blocks that end anywhere. Its lines stay whole, and the names sort in the order of the records.
mkdir blocks
put rotate.bytes 200kB blocks
lines() { awk 'BEGIN { for (i = 0; i < 200000; i++) print i, i % 7 * i }'; }
lines | dd bs=4096 iflag=fullblock status=none >>"$N2/blocks/log"
eventually rotated blocks/log
settled() { (($(stat -c %s blocks/log) < 200000)); }
eventually settled
cmp <(lines) <(cat blocks/log.2* blocks/log)
for log in blocks/log.2*; do is '' tail -c 1 "$log"; done

# The client follows rotations that come as fast as it writes.
mkdir api
put rotate.bytes 4096 api
for i in $(seq 20); do
	seq $((i * 1000 - 999)) $((i * 1000))
	sleep 0.01
done | tlogfs append "$N3/api/log"
rotated api/log
eventually is "$(seq -s ' ' 20000)" cat api/log@series
