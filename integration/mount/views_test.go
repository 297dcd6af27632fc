package mount

import (
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// lnav and DuckDB take a file's size from fstat, and then read at offsets of their choice.
func TestAViewThatEndsHasItsTrueSizeAndSeeks(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	log := c.Nodes[0].Path("log")
	cluster.SetAttrs(t, c.Nodes[0].Mount, "framing=lines")
	const lineBytes = 66
	all := numbered(0, 3000, lineBytes)
	cluster.Must(t, echo(log, all))
	cluster.SetAttrs(t, log, "pointer.p=1000")
	cluster.Eventually(t, cluster.Holds(c.Nodes[1].Path("log@local"), all))
	asJSON := read(t, log+"@json")
	equal(t, strings.Count(asJSON, "\n"), 3000)

	for options, want := range map[string]string{
		"since=1h":             all,
		"local":                all,
		"offset=1234":          all[1234:],
		"pointer=p":            all[1000*lineBytes:],
		"record=5,before=2005": all[5*lineBytes : 2005*lineBytes],
		"record=7,before=8":    all[7*lineBytes : 8*lineBytes],
		"until=1h":             "",
		"json":                 asJSON,
	} {
		t.Run(options, func(t *testing.T) {
			path := c.Nodes[1].Path("log@" + options)
			size := int64(len(want))
			byPath, err := os.Stat(path)
			cluster.Must(t, err)
			equal(t, byPath.Size(), size)
			view := open(t, path, os.O_RDONLY)
			byDescriptor, err := view.Stat()
			cluster.Must(t, err)
			equal(t, byDescriptor.Size(), size)

			for _, back := range []int64{0, size / 10, size, size / 2} {
				at, err := view.Seek(-back, io.SeekEnd)
				cluster.Must(t, err)
				equal(t, at, size-back)
				equal(t, readRest(t, view), want[at:])
			}

			copied := open(t, t.TempDir()+"/copy", os.O_WRONLY|os.O_CREATE)
			var offset int64
			for {
				n, err := unix.Sendfile(int(copied.Fd()), int(view.Fd()), &offset, 1<<20)
				cluster.Must(t, err)
				if n == 0 {
					break
				}
			}
			equal(t, read(t, copied.Name()), want)
		})
	}
}
