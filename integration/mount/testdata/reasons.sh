# serve: --allow-other
# needs: root setpriv
# After a refusal, user.tlog.error tells the user who was refused why, and tells nobody else.
# explained PATTERN USER PATH: the user's reason matches, and the other users get none.
explained() {
	local other
	reason "$2" "$3" | grep -Eiq "$1" || { echo "$2 is told '$(reason "$2" "$3")', want $1" >&2 && return 1; }
	for other in ann bob eve; do
		[[ $other == "$2" ]] || is '' reason $other "$3" || return
	done
}
mkdir -m 777 open
new_log() { install -o 2001 -g 3000 -m "$2" <(echo x) "$1"; }

new_log open/overwritten 666
fails EPERM bob dd of=open/overwritten conv=notrunc <<<y
explained 'end|append' bob open/overwritten

new_log open/truncated 666
fails EPERM bob sh -c 'echo y >open/truncated'
explained truncat bob open/truncated

new_log open/closed 644
chmod a-w open/closed
fails 'open/closed' ann sh -c 'echo y >>open/closed'
explained closed ann open/closed

new_log open/busy 666
exec 3>>open/busy
fails EBUSY bob rm open/busy
explained writ bob open/busy
exec 3>&-

new_log open/unwritable 644
fails EACCES eve sh -c 'echo y >>open/unwritable'
explained 'mode|permission' eve open/unwritable

# The reason reaches a user who may not read the log.
new_log open/unreadable 660
fails EACCES eve cat open/unreadable
explained 'mode|permission' eve open/unreadable

mkdir -m 1777 sticky
new_log sticky/log 666
fails EPERM bob rm -f sticky/log
explained 'sticky|own' bob sticky/log

# A log that could not be created has no attributes, so its directory has the reason.
mkdir -m 755 shut
fails EACCES eve sh -c 'echo y >>shut/log'
explained 'mode|permission' eve shut

# One user's refusal does not replace another's.
before=$(reason bob open/busy)
fails EPERM eve truncate -s 0 open/busy
is "$before" reason bob open/busy
says truncat reason eve open/busy
