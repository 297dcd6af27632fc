# serve: --allow-other
# needs: root setpriv
fails EACCES ann touch top
install -d -o 2001 -g 3000 -m 2775 team
ann sh -c 'umask 007; echo ann >>team/log; mkdir team/sub'
is '660 2001 3000' stat -c '%a %u %g' team/log
is '2770 3000' stat -c '%a %g' team/sub

# A supplementary group counts.
bob sh -c 'echo bob >>team/log'
is 'ann bob' bob cat team/log
says '"uid":2002' bob cat team/log@json,record=1
bob touch team/log
bob setfattr -n user.note -v hi team/log
bob test -w team/log
for command in 'cat team/log' 'cat team/log@json' 'cat team/log@local' 'echo x >>team/log' 'touch team/log' 'touch team/new' 'rm -f team/log' \
	'mv team/log team/new' 'mkdir team/new' 'ln -s a team/new' 'ls team/sub' 'stat team/sub/x' 'truncate -s 8 team/log' \
	'getfattr -n user.note team/log' 'getfattr -n user.tlog.status team/log' 'setfattr -n user.note team/log'; do
	fails EACCES eve sh -c "$command"
done
fails "can't cd" eve dash -c 'cd team/sub'
eve test ! -r team/log
is 8 eve stat -c %s team/log

# Settings and actions need ownership of the log, and do not need its write bit.
for action in ack=pipelined pointer.p=0 rotate=old export=default archive=default; do
	fails EPERM bob setfattr -n "user.tlog.${action%=*}" -v "${action#*=}" team/log
done
fails EPERM bob setfattr -n user.tlog.ack -v pipelined team
fails EPERM bob chmod a-w team/log
fails EPERM bob touch -d @1 team/log
fails EPERM bob chgrp 2002 team/log
fails EPERM ann chown 2002 team/log
fails EPERM ann chgrp 2999 team/log
ann chgrp 2001 team/log
fails EACCES bob cat team/log
ann chmod a-w team/log
ann setfattr -n user.tlog.pointer.p -v end team/log
ann setfattr -n user.tlog.archive team/log
eventually is archived get state team/log
is 'ann bob' ann cat team/log

# The first of owner, group and others that matches the caller decides, and a directory that was entered can be locked afterwards.
install -o 2001 -g 3000 -m 0206 /dev/null team/odd
fails EACCES ann cat team/odd
fails EACCES ann sh -c 'exec 3<>team/odd'
fails EACCES bob cat team/odd
eve cat team/odd
append team/sub/log x
is x bob cat team/sub/log
chmod g-x team/sub
fails EACCES bob cat team/sub/log
fails EACCES bob cat team/sub/log@local

# A handle keeps the rights it was opened with, and a creator may fill a read-only log.
install -m 600 /dev/null team/root
eve sh -c 'echo inherited' >>team/root
is inherited eve cat <team/root
ann cp team/log team/copy
is closed get state team/copy
ann cp -a team/log team/copy-a
cmp team/log team/copy-a

# Sticky directories go by the owner that a log has now.
mkdir -m 1777 tmp
ann sh -c 'umask 0; echo x >tmp/log; mkdir tmp/dir; ln -s log tmp/link'
bob touch tmp/bobs
for command in 'rm -f tmp/log' 'rmdir tmp/dir' 'rm tmp/link' 'mv tmp/log tmp/new' 'mv tmp/bobs tmp/log'; do fails EPERM bob sh -c "$command"; done
chown 2002 tmp/log
fails EPERM ann rm -f tmp/log
fails EPERM ann mv tmp/log tmp/new
bob mv tmp/log tmp/new
bob rm tmp/new

# Only the daemon's user lifts protect.
ann touch tmp/kept
ann setfattr -n user.tlog.protect -v until-archived tmp/kept
fails EPERM ann setfattr -n user.tlog.protect -v none tmp/kept
fails EPERM ann setfattr -x user.tlog.protect tmp/kept
fails EPERM ann rm tmp/kept
if [[ $HOST == n1 ]]; then
	put protect none tmp/kept
else # Root on a host is never the operator.
	fails EPERM put protect none tmp/kept
	tlogfs attr --data "$DATA" tmp/kept protect none
fi
ann rm tmp/kept
