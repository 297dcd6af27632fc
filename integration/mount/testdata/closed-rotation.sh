# serve: --allow-other
# needs: root setpriv
# A closed log can be rotated, so that its name takes its owner's writes again. The old log stays closed.
chmod 777 .
for state in closed archived; do
	ann sh -c "echo old >>$state && chmod a-w $state"
	if [[ $state == archived ]]; then put archive default $state; fi
	eventually is $state get state $state
	fails EPERM bob setfattr -n user.tlog.rotate -v $state.1 $state
	ann setfattr -n user.tlog.rotate -v $state.1 $state
	ann sh -c "echo new >>$state"
	fails EACCES eve sh -c "echo eve >>$state"
	is 'old new' cat $state.1 $state
	is $state get state $state.1
	fails EPERM append $state.1 x
done
