# needs: gzip tar rsync python3
# Everyday programs do here what they do on a disk.
tree=$WORK/tree
mkdir -p "$tree/sub/empty"
seq 100000 >"$tree/numbers"
head -c 3000000 /dev/urandom >"$tree/sub/random"
echo fixed >"$tree/read-only"
: >"$tree/nothing"
ln -s numbers "$tree/link"
setfattr -n user.note -v hello "$tree/numbers"
chmod 444 "$tree/read-only"
chmod 640 "$tree/numbers"
find "$tree" -exec touch -h -d @1500000000 {} +
describe() { (cd "$1" && find . -printf '%p %y %m %U %T@ %l\n' | sort && getfattr -n user.note numbers); }
same() {
	diff -r "$tree" "$1"
	diff <(describe "$tree") <(describe "$1")
}

cp -a "$tree" copied
same copied
is closed get state copied/read-only
cp -a copied again
same again
mv again "$WORK/moved"
same "$WORK/moved"
mv "$WORK/moved" back
same back
rm -rf back

tar --xattrs -C "$tree" -cf "$WORK/tree.tar" .
mkdir untarred
for round in 1 2; do
	tar --xattrs -C untarred -xpf "$WORK/tree.tar"
	same untarred
done
tar -C untarred -cf - . | tar -C "$tree" -df -

for round in 1 2; do
	rsync -aX "$tree/" synced
	same synced
	echo more >>"$tree/numbers"
done
rsync -a --append "$tree/numbers" synced/numbers
cmp "$tree/numbers" synced/numbers
echo more >>"$tree/numbers"
rsync -a --append-verify "$tree/numbers" synced/numbers
cmp "$tree/numbers" synced/numbers
rsync -aX synced/ "$WORK/synced"
cmp "$tree/numbers" "$WORK/synced/numbers"

gzip synced/numbers synced/read-only
is 'synced/numbers.gz' echo synced/numbers*
gunzip synced/numbers.gz synced/read-only.gz
cmp "$tree/numbers" synced/numbers
cmp "$tree/read-only" synced/read-only
sed -i s/more/less/ synced/numbers
is less tail -n 1 synced/numbers
sort -o sorted "$tree/numbers"
cmp sorted <(sort "$tree/numbers")
install -m 444 "$tree/numbers" installed
is closed get state installed

for dir in "$WORK/python" python; do
	mkdir "$dir"
	python3 - "$dir/app.log" <<-'END'
		import logging, logging.handlers, sys
		logging.getLogger().addHandler(logging.handlers.RotatingFileHandler(sys.argv[1], maxBytes=500, backupCount=3))
		for i in range(300):
		    logging.error("line %d", i)
	END
done
diff -r "$WORK/python" python
is 'app.log app.log.1 app.log.2 app.log.3' ls python
