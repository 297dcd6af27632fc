# Every script runs after this file and may use its functions. Any command that fails ends the script.
set -Eeuo pipefail
trap 'echo "FAILED at ${BASH_SOURCE[0]:-script}:$LINENO: $BASH_COMMAND; called from line ${BASH_LINENO[*]}" >&2' ERR
umask 022
cd "${N1:-$WORK}"

get() { getfattr --absolute-names --only-values -n "user.tlog.$1" "$2"; }
put() { setfattr -n "user.tlog.$1" -v "$2" "$3"; }
drop() { setfattr -x "user.tlog.$1" "$2"; }

# These run a command as one of three users, and need root. The users ann and bob share the group 3000.
ann() { setpriv --reuid 2001 --regid 2001 --groups 3000 "$@"; }
bob() { setpriv --reuid 2002 --regid 2002 --groups 2999,3000 "$@"; }
eve() { setpriv --reuid 2003 --regid 2003 --clear-groups "$@"; }

# reason USER PATH: prints user.tlog.error as that user gets it, or nothing if it is withheld.
reason() { "$1" getfattr --absolute-names --only-values -n user.tlog.error "$2" 2>/dev/null || true; }

# is TEXT COMMAND...: the command prints the text, with its lines joined by spaces.
is() {
	local got
	got=$("${@:2}") && [[ ${got//$'\n'/ } == "$1" ]] && return
	echo "${*:2}: got '${got:0:500}', want '$1'" >&2
	return 1
}

# says TEXT COMMAND...: the command prints the text, among other things.
says() {
	local got
	got=$("${@:2}") && [[ $got == *"$1"* ]] && return
	echo "${*:2}: got '${got:0:500}', want '$1' in it" >&2
	return 1
}

declare -A errnos=(
	[EPERM]='Operation not permitted' [EACCES]='Permission denied' [EBUSY]='Device or resource busy'
	[EINVAL]='Invalid argument' [ERANGE]='Numerical result out of range' [EAGAIN]='Resource temporarily unavailable'
	[ENOENT]='No such file or directory' [EEXIST]='File exists' [ESTALE]='Stale file handle' [ENODATA]='No such attribute'
	[EOPNOTSUPP]='Operation not supported' [ENOTEMPTY]='Directory not empty' [ENAMETOOLONG]='File name too long'
)

# fails ERRNO|TEXT COMMAND...: the command fails, and says why.
fails() {
	local got
	! got=$("${@:2}" 2>&1) && [[ $got == *"${errnos[$1]:-$1}"* ]] && return
	echo "${*:2}: got '${got:0:500}', want failure with $1" >&2
	return 1
}

eventually() {
	local deadline=$((SECONDS + ${PATIENCE:-45}))
	until "$@" 2>/dev/null; do
		if ((SECONDS > deadline)); then
			"$@"
			return
		fi
		sleep 0.01
	done
}

# scaled FULL SHORT: prints the size of a heavy test, which is SHORT under -short.
scaled() { if $SHORT; then echo "$2"; else echo "$1"; fi; }

# append LOG LINE...: each line is a record.
append() {
	local line
	for line in "${@:2}"; do echo "$line" || return; done >>"$1"
}

# waiting PID: the process is blocked in a request to a mount.
waiting() { grep -q request_wait_answer "/proc/$1/wchan"; }

# block DOC LANGUAGE TEXT: prints the one fenced block of a page of the manual that holds the text.
block() {
	awk -v fence="\`\`\`$2" -v text="$3" '
		/^```/ && inside { inside = 0; if (index(body, text)) { printf "%s", body; found++ }; next }
		inside { body = body $0 "\n" }
		$0 == fence { inside = 1; body = "" }
		END { exit found != 1 }' "$DOCS/$1"
}

# recipe LANGUAGE TEXT [MOUNT]: prints a block of docs/recipes.md with the test's paths in it.
recipe() { block recipes.md "$1" "$2" | sed "s|/mnt/tlog|${3:-$N1}|; s|/run/|$WORK/|"; }
