# needs: jq rsync
append log a b c
is open get state log
is 0 get first log
is 3 get next log
is 0 get base-offset log
is n1 get leader log
is n1 get nodes log
is '' get error log
fails ENODATA get close-reason log
fails ENODATA get archived-to log
is 4 bash -c 'getfattr --only-values -n user.tlog.state log | wc -c'
is '"open" 3 6 1' jq '.state, .next, .size, .segments' <(get status log)

# Each setting has a default, and accepts values as people type them.
for pair in replicas=3 on-failure=repair ack=durable framing=write protect=none; do is "${pair#*=}" get "${pair%=*}" log; done
for name in retain.{bytes,records,age,max-bytes} archive-on-close; do fails ENODATA get "$name" log; done
while IFS='|' read -r name typed shown; do
	put "$name" "$typed" log
	is "$shown" get "$name" log
done <<-'END'
	retain.bytes|10GiB|10737418240
	retain.bytes|500MB|500000000
	retain.max-bytes|1g|1000000000
	retain.age|90s|1m30s
	retain.age|12H|12h
	retain.age|7d|7d
	retain.records|1000|1000
	retain.idle-reader|90s|1m30s
	ack|PipeLined|pipelined
	on-failure|CLOSE|close
	replicas|5|5
	replicas|1|1
END
drop ack log
is durable get ack log

# A refusal changes nothing, and error names the cause.
before=$(get status log | jq -c 'del(.error, ."disk-bytes")')
while IFS='|' read -r name value cause; do
	fails EINVAL put "$name" "$value" log
	says "$cause" get error log
done <<-'END'
	ack|fast|neither durable nor pipelined
	ack||needs a value
	replicas|2|not 1, 3 or 5
	retain.bytes|lots|not a size
	retain.bytes|-1|not a size
	retain.bytes|99999999PB|not a size
	retain.max-bytes|10|less than
	retain.age|7|not a length of time
	retain.age|-1h|not a length of time
	retain.idle-reader|soon|not a length of time
	retain.records|1.5|not a whole number
	state|closed|read-only
	colour|blue|no attribute
	pointer.p|4|past the end
	pointer.p|soon|not start, end or a record number
	pointer.p|1:|not start, end or a record number
	pointer.a,b|0|cannot name a pointer
	pointer.|0|cannot name a pointer
	rotate|a/b|same directory
	rotate||same directory
	export|default from=4|past the end
	export|default from=x|not a whole number
	export|ftp://host/path|bad archive URL
END
fails EINVAL get colour log
fails EACCES put export "file://$WORK/outside" log
fails EACCES put archive-on-close "file://$DATA/archive/../outside" log
is "$before" jq -c 'del(.error, ."disk-bytes")' <(get status log)

# Other attributes are stored, and copying a log copies none of its settings or pointers.
setfattr -n user.note -v 0x00ff0a log
says user.note=0x00ff0a getfattr -d -e hex log
is '# file: log user.note user.tlog.status' getfattr log
put status anything log
put pointer.p 1 log
cp -a log copy
rsync -aX log synced
for name in copy synced; do
	says user.note=0x00ff0a getfattr -d -e hex "$name"
	is repair get on-failure "$name"
	fails ENODATA get pointer.p "$name"
done
setfattr -x user.note log
fails ENODATA setfattr -x user.note log

# A directory's settings go to what is made below it later.
mkdir dir
append dir/earlier x
put framing lines dir
put retain.age 1d dir
mkdir dir/sub
printf '1\n2\n' >dir/sub/later
is 2 get next dir/sub/later
is 1d get retain.age dir/sub/later
is write get framing dir/earlier
fails EINVAL put archive default dir
says 'logs only' get error dir

# A pointer moves only when it is set, and its unread records prevent rm.
is 1 get pointer.p log
fails EBUSY put pointer.p 0:2 log
put pointer.p 1:2 log
is c cat log@pointer=p
is 2 get pointer.p log
is '"p" 1 2' jq '.pointers[] | .name, .lag, ."held-bytes"' <(get status log)
fails EBUSY rm log
says 'pointer p has 1 unread' get error log
put pointer.p END log
rm log

# A protected log cannot be removed until archive-on-close has archived it.
mkdir kept
put protect until-archived kept
append kept/log x
fails EPERM rm kept/log
fails EPERM mv copy kept/log
put archive-on-close default kept/log
chmod a-w kept/log
eventually is archived get state kept/log
says "file://$DATA/archive/" get archived-to kept/log
is x cat kept/log
rm kept/log

# An export copies the records that exist when it starts, and leaves the log open.
append ten {0..9}
put export 'default from=3' ten
put export "file://$DATA/archive/second FROM=5" ten
put export "file://$DATA/archive/third,from=9" ten
append ten 10
exports() { get status ten | jq -r '.exports[] | .state, .next - .first'; }
eventually is 'done 7 done 5 done 1' exports
is open get state ten
