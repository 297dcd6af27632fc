#!/usr/bin/env bash
# Shows that the simulation's checks can fail: breaks the product in a temporary
# copy of one file at a time, and requires the simulation to notice.
# With an argument, it runs only the mutants whose names match that regular expression.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
survivors=0
chosen=${1:-.}

# mutant NAME FILE TEXT REPLACEMENT COMPLAINTS
mutant() {
	local name=$1 file=$2 text=$3 replacement=$4 complaints=$5 source first caught
	[[ $name =~ $chosen ]] || return 0
	source=$(<"$file")
	if [[ $source != *"$text"* || ${source#*"$text"} == *"$text"* ]]; then
		echo "$name: $file does not have this exactly once: $text" >&2
		exit 1
	fi
	printf '%s\n' "${source/"$text"/"$replacement"}" >"$work/mutant.go"
	printf '{"Replace": {"%s": "%s"}}\n' "$PWD/$file" "$work/mutant.go" >"$work/overlay.json"
	go test -overlay "$work/overlay.json" -c -o "$work/sim" ./integration/sim
	for ((first = 1; first <= 1000; first += 5)); do
		# A failure of another kind, such as a panic, would not show that the right check works.
		if ! "$work/sim" -first "$first" -seeds 5 -patience 3s >"$work/output" 2>&1 && caught=$(grep -E -m 1 "^ *($complaints): " "$work/output"); then
			echo "$name: caught within $((first + 4)) seeds: ${caught#"${caught%%[! ]*}"}"
			return
		fi
	done
	echo "$name: NOT caught" >&2
	survivors=$((survivors + 1))
}

mutant "no sync before an ack" tlog/journal.go \
	'err := j.store.writeAndSync(file, b.encode(' '_, err := file.WriteAt(b.encode(' 'lost'
mutant "no deduplication" engine/internal/logstate/machine.go \
	'm.tip.Producers.Answer(&r.Header); known {' 'm.tip.Producers.Answer(&r.Header); known && false {' 'duplicated'
mutant "no read barrier" raftnode/internal/barrier/queue.go \
	'if q.node.Leading && q.node.SingleVoter() {' 'if true {' 'not linearizable'
mutant "no read barrier on a log's leader" raftnode/internal/barrier/queue.go \
	'if q.node.Leading && q.node.SingleVoter() {' 'if q.node.Leading && (q.node.SingleVoter() || !q.node.System) {' 'not linearizable'
mutant "no fencing of a lost lock" engine/internal/logstate/ops.go \
	's.findLock(*c.Holder) < 0:' 'false:' 'unfenced'
mutant "no count of writers after the intent" engine/internal/names/delete.go \
	'usage.Writers > 0 && state.Phase == logstate.Open {' 'false {' 'uncounted'
mutant "a deleted log is freed under its readers" engine/internal/names/delete.go \
	'step.IfDue || usage.Readers > 0 || t.Census.Incomplete())' 'step.IfDue)' 'overtaken'
mutant "a deleted log is purged under its readers" engine/internal/names/delete.go \
	'err != nil || usage.Readers > 0 ||' 'err != nil || usage.Readers < 0 ||' 'overtaken'
mutant "no newline after an unfinished line" engine/internal/logstate/lines.go \
	'return s.OpenLine != 0 &&' 'return false &&' 'joined'
mutant "expiry comes early" engine/internal/logstate/policy.go \
	'return max(after(s.endTime(), time.Duration(settings.ExpireAfter.Value)), s.ProtectedUntil())' 'return s.endTime()' 'early'
mutant "expiry ignores the pointers of a series" engine/internal/logstate/pointers.go \
	'at.Record < record {' 'at.Record < 0 {' 'gap'
mutant "a successor skips a record number" engine/internal/catalog/series.go \
	'tlog.Position{Record: h.Ending.Next.Record}' 'tlog.Position{Record: h.Ending.Next.Record + 1}' 'numbering'
mutant "a rotation drops the pointers" engine/internal/logstate/series.go \
	'Inheritance{Pointers: s.Pointers, ' 'Inheritance{' 'not linearizable'
mutant "tags are ignored" engine/internal/request/tags.go \
	'found && tag.Sequence <= p.Slots[i].Sequence {' 'found && tag.Sequence <= p.Slots[i].Sequence && false {' 'duplicated'
mutant "a retry probes only the log that its handle knew" engine/internal/appender/resume.go \
	'if err == nil && !appended {' 'if log = 0; false {' 'duplicated'
mutant "a lapsed lock is resumed" engine/internal/logstate/locks.go \
	'return errcode.LockLost.New("the lock has lapsed")' 's.Locks = append(slices.Clone(s.Locks), Lock{Holder: to}); return nil' 'unfenced'
mutant "a replaced node's clock counts" raftnode/internal/transport/peers.go \
	'view.clock = clock.Reading{}' '' 'time'
mutant "a node removes records by its own clock" raftnode/internal/clock/clock.go \
	'return clocks[len(clocks)-majority]' 'return own.UnixNano()' 'early'
mutant "a node stamps records by its own clock" raftnode/internal/clock/clock.go \
	'median.Sub(own).Abs() > tolerance {' 'false {' 'time|early'
mutant "a node that was put back goes unnoticed" engine/internal/rollback/ledger.go \
	'if lost >= 0 && l.verdict == nil && !l.row.Overdue {' 'if lost >= 0 && false {' 'diverged|stuck: setting the copy aside'

((survivors == 0))
