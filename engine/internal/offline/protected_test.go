package offline_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/offline"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// makeUnusable appends an entry that no replay gets past.
func makeUnusable(t *testing.T, dir string, id tlog.ID) {
	files, err := disk.OpenDir(dir)
	nodetest.Must(t, err)
	store, err := tlog.Open(files, tlog.Options{})
	nodetest.Must(t, err)
	log := store.Log(id)
	_, end := log.Bounds()
	entry := tlog.Entry{Index: end.Index, Term: log.HardState().Term, Data: tlog.NewPayload([]byte("?"), 0)}
	nodetest.Must(t, log.Write(log.HardState(), []tlog.Entry{entry}))
	nodetest.Must(t, store.Close())
}

func TestRecoverRemovesNoProtectedRecord(t *testing.T) {
	dir := t.TempDir()
	onDisk := func(c *node.Config) { c.Disk, c.DataDir = nil, dir }
	n := nodetest.Start(t, onDisk)
	n.Set(meta.Root, "protect", "1d")
	n.Create("sound", "one")
	damaged := n.Create("damaged", "precious")
	nodetest.Must(t, n.Close())
	makeUnusable(t, dir, damaged)

	findings, err := offline.Recover(t.Context(), dir, nil, true)
	nodetest.Must(t, err)
	if !strings.Contains(fmt.Sprint(findings), "{damaged it is protected") {
		t.Errorf("the findings are %v", findings)
	}
	n = nodetest.Start(t, onDisk)
	nodetest.MustFail(t, n.Remove("sound"), errcode.NotPermitted)
	nodetest.Eventually(t, "the lost log's replica is deleted", func() bool { return !n.HasReplica(damaged) })
	kept, err := filepath.Glob(filepath.Join(dir, "protected", "*"))
	if err != nil || len(kept) != 1 {
		t.Fatalf("kept %v: %v", kept, err)
	}
	if segment, err := os.ReadFile(kept[0]); !bytes.Contains(segment, []byte("precious")) {
		t.Errorf("the segment lacks the record: %v", err)
	}
}
