# serve: --allow-other
# needs: root setpriv python3
# Linux 6.1 drops a directory entry whose revalidation fails. A lookup that is denied to one user
# must not detach another's working directory in that way.
mkdir -m 700 private
mkdir -p private/a/b
append private/a/b/log x
for dir in private private/a private/a/b; do
	cd "$N1/$dir"
	fails EACCES eve stat "$N1/private/a/b/log"
	is "$N1/$dir" readlink "/proc/$$/cwd"
	is "$N1/$dir" python3 -c 'import os; print(os.getcwd())'
done
