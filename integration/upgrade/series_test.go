package upgrade

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

const oldRotation = "rotated-long-ago"

// rotateWithOldBuild leaves a log that the first release has rotated, and a pointer that it has left behind.
func (u *upgrade) rotateWithOldBuild() {
	path := u.Nodes[0].Path(oldRotation)
	cluster.Must(u.t, cluster.AppendTo(path, "a\n"))
	cluster.Must(u.t, cluster.AppendTo(path, "b\n"))
	cluster.SetAttrs(u.t, path, "pointer.left=1", "rotate="+oldRotation+".0")
	cluster.Must(u.t, cluster.AppendTo(path, "c\n"))
	cluster.SetAttrs(u.t, path, "pointer.carried=start")
	u.expect(oldRotation)
	u.expect(oldRotation + ".0")
}

// checkSeriesBeginsAtTheUpgrade checks that those logs keep their numbers and pointers, and that the newest begins a series.
func (u *upgrade) checkSeriesBeginsAtTheUpgrade() {
	t, path := u.t, u.Nodes[1].Path(oldRotation)
	cluster.SetAttrs(t, path, "rotate="+oldRotation+".1")
	cluster.Must(t, cluster.AppendTo(path, "d\n"))
	for _, n := range u.Nodes {
		path := n.Path(oldRotation)
		for suffix, want := range map[string]string{
			".0": "a\nb\n", ".0@series": "a\nb\n", ".0@pointer=left,follow": "b\n", ".1@record=0": "c\n",
			"@record=1": "d\n", "@series": "c\nd\n", "@pointer=carried": "c\nd\n",
		} {
			cluster.Must(t, cluster.Holds(path+suffix, want)())
		}
	}
	for _, suffix := range []string{".0", ".1"} {
		if err := os.Remove(path + suffix); !errors.Is(err, unix.EBUSY) {
			t.Errorf("removing %s, which a pointer holds, gave %v", path+suffix, err)
		}
	}
}
