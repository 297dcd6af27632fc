# needs: python3
# Logs and directories can be made, read and listed.
mkdir -p a/b/c
append a/b/c/log one two
is 'one two' cat a/b/c/log
is '8 regular file 1' stat -c '%s %F %h' a/b/c/log
is 2 get next a/b/c/log
is 'a a/b a/b/c a/b/c/log' find a
fails ENOENT cat missing
fails EEXIST dd of=a/b/c/log conv=excl if=/dev/null
fails ENOTEMPTY rmdir a

# Without O_APPEND a handle's first write to a log that has records is accepted only at the end.
echo 12345 >f
fails EPERM bash -c 'echo new >f'
fails EPERM dd of=f conv=notrunc <<<x
fails EPERM dd of=f conv=notrunc bs=1 seek=7 <<<x
fails EPERM truncate -s 3 f
fails EPERM truncate -s 9 f
says truncated get error f
fails EOPNOTSUPP python3 -c 'import ctypes, os; c = ctypes.CDLL(None, use_errno=True); c.fallocate(os.open("f", os.O_WRONLY), 0, ctypes.c_long(0), ctypes.c_long(99)); exit(os.strerror(ctypes.get_errno()))'
truncate -s 6 f
is 12345 cat f
dd of=f conv=notrunc bs=6 seek=1 status=none <<<678
is '12345 678' cat f
: >empty
: >empty
echo first >empty

# A writer whose idea of the end is out of date is refused, and one handle can read and write.
echo a >two
exec 4<>two
fails EPERM bash -c 'echo b >&4'
read -r line <&4
echo "$line$line" >&4
exec 4>&-
is 'a aa' cat two

# mv works under a live writer, and replaces only what rm could delete.
exec 3>>a/live
echo 1 >&3
fails EBUSY mv f a/live
fails EBUSY rm a/live
mv a/live a/b/moved
echo 2 >&3
mv a z
echo 3 >&3
exec 3>&-
is '1 2 3' cat z/b/moved
put pointer.p start z/b/moved
fails EBUSY mv f z/b/moved
drop pointer.p z/b/moved
mv -n f z/b/moved || true
is '1 2 3' cat z/b/moved
mv f z/b/moved
is '12345 678' cat z/b/moved
mkdir d1 d2
mv -T d1 d2
fails ENOTEMPTY mv -T d2 z

# A new log under an old name is a new log.
append old before
exec 3<old
inode=$(stat -c %i old)
rm old
append old after
is before cat <&3
exec 3<&-
[[ $(stat -c %i old) != "$inode" ]]
for i in $(seq "$(scaled 20 2)"); do
	echo x >>brief
	rm brief
done

# Removing the last write bit closes a log, and other changes of mode do not.
append m x
chmod 600 m
chmod 620 m
chmod u-w m
is open get state m
chmod 400 m
is closed get state m
is client get close-reason m
chmod a+r m
is 444 stat -c %a m
chmod a-w d2
chmod u+w d2
echo read-only >"$WORK/ro"
chmod 444 "$WORK/ro"
for i in $(seq "$(scaled 20 2)"); do
	cp "$WORK/ro" "ro$i"
	is closed get state "ro$i"
done
cmp "$WORK/ro" ro1
(umask 227 && : >made-empty && echo x >>made-appending)
is open get state made-empty
is open get state made-appending

# Symlinks and times work as on a disk. Hard links, FIFOs and ACLs are refused.
ln -s z/b/moved link
append link 9
is '12345 678 9' cat link
is z/b/moved readlink link
ln -s nowhere dangling
append dangling made
is made cat nowhere
ln -sfn two link
is 'a aa' cat link
for name in two m d2 link; do
	touch -h -d @1000000000.5 "$name"
	is '1000000000.5 1000000000.5' stat -c '%.1X %.1Y' "$name"
done
touch -d @-86400 two
is -86400 stat -c %Y two
append two later
[[ two -nt m ]]
fails EPERM ln two hard
fails EPERM mkfifo fifo
fails EOPNOTSUPP getfattr -n system.posix_acl_access two
fails EOPNOTSUPP setfattr -n system.posix_acl_access -v 0x0200000001000600ffffffff04000400ffffffff20000400ffffffff two
printf '#!/bin/sh\necho ran\n' >script
fails EACCES ./script
chmod +x script
is ran ./script
cp /bin/echo program
is ran ./program ran
says "$N1" df .

# Names are any bytes.
mkdir odd
names=($'new\nline' $'\xff\xfe' ' ' -rf '*' 'a\b' 'ü' "$(printf 'x%.0s' {1..255})" getty@tty1.log @follow a@ 'a@follow,x' $'\e[31m' '%s%n' ...)
for name in "${names[@]}"; do
	append "odd/$name" "$name"
	cmp "odd/$name" <(echo "$name")
	cmp "odd/$name@record=0" <(echo "$name")
	get status "odd/$name" | python3 -m json.tool >/dev/null
done
cmp <(find odd -mindepth 1 -printf '%f\0' | sort -z) <(printf '%s\0' "${names[@]}" | sort -z)
fails ENAMETOOLONG touch "$(printf 'x%.0s' {1..256})"
rm -r odd

# A listing may take more than one request.
mkdir many
mkdir many/{1..100}"$(printf 'x%.0s' {1..250})"
is 100 bash -c 'ls many | wc -l'
rm -r many
