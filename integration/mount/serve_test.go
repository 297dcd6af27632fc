package mount

import (
	"flag"
	"fmt"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

var bigMiB = flag.Int("big-mib", 8, "the size of the largest file in TestRealFiles")

func TestRealFiles(t *testing.T) {
	t.Parallel()
	cluster.Need(t, "setfattr")
	c := start(t, 1)
	step := func(name string) {
		shell(t, c, fmt.Sprintf("%s\nREAL=%s/real MIB=%d\n%s; compare", read(t, "testdata/real.bash"), c.Dir, *bigMiB, name))
	}
	for _, name := range []string{"load", "close", "archive"} {
		step(name)
		cluster.Must(t, c.Nodes[0].Restart())
		step(":")
	}
}

// TestOwnDaemon runs the scripts in a mount namespace, where /dev/fuse can be replaced for them alone.
func TestOwnDaemon(t *testing.T) {
	t.Parallel()
	cluster.Need(t, "root", "fuse", "unshare", "setpriv", "fusermount3", "setfattr")
	for _, run := range []struct {
		script, deviceMode string
		user               int
	}{{"example", "666", 0}, {"example", "666", 65534}, {"refusals", "666", 0}, {"no_device", "600", 65534}} {
		t.Run(fmt.Sprint(run.script, "/", run.user), func(t *testing.T) {
			c := cluster.UnstartedForTest(t, cluster.Config{})
			setup := fmt.Sprintf(`mount -t tmpfs none "$0" && mknod -m %s "$0/fuse" c 10 229 && mount --bind "$0/fuse" /dev/fuse &&
				N1= exec setpriv --reuid %d --regid %[2]d --clear-groups "$@"`, run.deviceMode, run.user)
			shell(t, c, read(t, "testdata/serve.bash")+run.script, "unshare", "--mount", "--propagation", "private", "sh", "-c", setup, c.Nodes[0].Dir)
		})
	}
}
