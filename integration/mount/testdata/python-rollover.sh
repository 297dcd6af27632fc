# needs: python3
# Two processes share a RotatingFileHandler's log, and one is idle while its log is renamed and deleted.
cat >"$WORK/logger.py" <<-'END'
	import logging, logging.handlers, sys
	logging.getLogger().addHandler(logging.handlers.RotatingFileHandler(sys.argv[1], maxBytes=1000, backupCount=3))
	for line in sys.stdin:
	    logging.error(line.rstrip())
END
mkfifo "$WORK/input"
for dir in "$WORK/disk" mount; do
	mkdir "$dir"
	python3 "$WORK/logger.py" "$dir/app.log" <"$WORK/input" 2>>"$WORK/errors" &
	exec 3>"$WORK/input"
	echo idle >&3
	eventually is idle cat "$dir/app.log"
	seq -f 'record %099g' 200 | python3 "$WORK/logger.py" "$dir/app.log" 2>>"$WORK/errors"
	is '' cat "$WORK/errors"
	cat "$dir"/app.log{.3,.2,.1,} >"$WORK/${dir##*/}.kept"
	echo awake >&3
	exec 3>&-
	wait $!
done
cmp "$WORK/disk.kept" "$WORK/mount.kept"

# On a disk the idle process's last line goes to a deleted file. Here it is kept.
is '' cat "$WORK/errors"
grep -qx awake mount/app.log*
