package policy_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Under synctest the clock starts at midnight UTC on 1 January 2000.

func rootAt(dir string) func(*node.Config) {
	return func(c *node.Config) { c.ArchiveRoots = []string{"file://" + dir} }
}

// skew sets the clocks of some nodes wrong.
func skew(by time.Duration, names ...string) func(*node.Config) {
	return func(c *node.Config) {
		for _, name := range names {
			if c.Name == name {
				c.Clock = func() time.Time { return time.Now().Add(by) }
			}
		}
	}
}

// set sets, or with no value removes, a setting.
func set(t *testing.T, n *nodetest.Node, c meta.Caller, id tlog.ID, setting string) error {
	name, value, _ := strings.Cut(setting, "=")
	return n.Attrs.ChangeXattr(t.Context(), c, id, meta.XattrChange{Name: meta.ControlPrefix + name, Value: value, Remove: value == ""})
}

func setAll(t *testing.T, n *nodetest.Node, id tlog.ID, settings string) {
	t.Helper()
	for setting := range strings.FieldsSeq(settings) {
		nodetest.Must(t, set(t, n, meta.System, id, setting))
	}
}

func list(t *testing.T, n *nodetest.Node) []*catalog.Entry {
	t.Helper()
	nodetest.Must(t, n.Router.SyncCatalog(t.Context()))
	return n.Catalog.List(meta.Root)
}

// wantNames checks the names in the top directory, once some time has passed.
func wantNames(t *testing.T, n *nodetest.Node, after time.Duration, want string) {
	t.Helper()
	time.Sleep(after)
	var names []string
	for _, entry := range list(t, n) {
		names = append(names, entry.Name)
	}
	if got := strings.Join(names, " "); got != want {
		t.Fatalf("at %v the names are %q, and should be %q", time.Now().UTC(), got, want)
	}
}

// contents returns the bytes of each log of the one series in the top directory, oldest first.
func contents(t *testing.T, n *nodetest.Node) (files []string) {
	t.Helper()
	for _, entry := range list(t, n) {
		files = append(files, strings.Join(n.Records(entry.ID), ""))
	}
	return append(files[1:], files[0])
}

func countArchives(t *testing.T, dir string) int {
	t.Helper()
	entries, err := os.ReadDir(dir)
	nodetest.Must(t, err)
	return len(slices.DeleteFunc(entries, func(e os.DirEntry) bool { return !e.IsDir() })) // The rest are receipts.
}

// restart stops a node that is alone, and starts it again after some time.
func restart(t *testing.T, n *nodetest.Node, down time.Duration) {
	t.Helper()
	nodetest.Must(t, n.Close())
	time.Sleep(down)
	config := n.Config
	config.Disk = n.Disk.Mount()
	var err error
	n.Node, err = node.Open(t.Context(), config)
	nodetest.Must(t, err)
	nodetest.Must(t, n.Router.Ready(t.Context()))
}
