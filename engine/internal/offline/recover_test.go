package offline_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/offline"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// rotating is a node whose catalogue has a rotation's intent and not its resolution, as a survivor's may.
type rotating struct {
	*nodetest.Node
	t      *testing.T
	intent catalog.Intent
}

func (r *rotating) start(dir string) {
	r.Node = nodetest.Start(r.t, func(c *node.Config) { c.Disk, c.DataDir = nil, dir })
}

// read returns a log's text, or "none" if there is no such name.
func (r *rotating) read(name string) string {
	if r.Catalog.Child(meta.Root, name) == nil {
		return "none"
	}
	return strings.Join(r.Records(r.Lookup(name)), "")
}

func (r *rotating) begin(dir string, stepTaken bool) {
	t := r.t
	r.start(dir)
	log, _ := r.Catalog.Get(r.Create("log", "old"))
	nodes, err := r.Nodes.Candidates(1)
	nodetest.Must(t, err)
	_, err = r.Router.ChangeCatalog(t.Context(), &catalog.Op{Rotate: &catalog.Rotation{Log: log.Seen(), NewName: "log.1", Attrs: log.Attrs, Nodes: nodes}})
	nodetest.Must(t, err)
	r.intent = r.Catalog.PendingIntents()[0]
	if stepTaken {
		_, err = r.Router.ChangeLog(t.Context(), log.ID, &logstate.Op{Intent: &logstate.IntentStep{ID: r.intent.ID, Rotate: true}})
		nodetest.Must(t, err)
	}
	nodetest.Must(t, r.Close())
}

// writeSuccessor makes a node that has a record of the new log, and no copy of the catalogue to say that the rotation ended.
func (r *rotating) writeSuccessor(dir string) {
	t := r.t
	r.start(dir)
	_, err := r.Router.ChangeCatalog(t.Context(), &catalog.Op{Resolve: &catalog.Resolution{Intent: r.intent.ID, Done: true}})
	nodetest.Must(t, err)
	r.Append(r.intent.Other, "new")
	nodetest.Must(t, r.Close())
	files, err := disk.OpenDir(dir)
	nodetest.Must(t, err)
	store, err := tlog.Open(files, tlog.Options{})
	nodetest.Must(t, err)
	nodetest.Must(t, errors.Join(store.Log(raftnode.SystemGroup).Remove(), store.Close()))
}

func TestRecoverInTheMiddleOfARotation(t *testing.T) {
	for name, c := range map[string]struct {
		stepTaken, successorWritten bool
		log, rotated                string
		lost                        bool
	}{
		"nothing shows that it happened":     {false, false, "old", "none", false},
		"only the old log shows it":          {true, false, "none", "old", true},
		"only the successor shows it":        {false, true, "new", "old", false},
		"the old log and the successor show": {true, true, "new", "old", false},
	} {
		t.Run(name, func(t *testing.T) {
			r, survivor, other := &rotating{t: t}, t.TempDir(), t.TempDir()
			r.begin(survivor, c.stepTaken)
			nodetest.Must(t, os.CopyFS(other, os.DirFS(survivor)))
			if c.successorWritten {
				r.writeSuccessor(other)
			}
			findings, err := offline.Recover(t.Context(), survivor, []string{other}, true)
			nodetest.Must(t, err)
			r.start(survivor)
			if log, rotated := r.read("log"), r.read("log.1"); log != c.log || rotated != c.rotated {
				t.Errorf("log has %q and log.1 %q; want %q and %q", log, rotated, c.log, c.rotated)
			}
			if strings.Contains(fmt.Sprint(findings), "{log lost:") != c.lost {
				t.Errorf("the findings are %v", findings)
			}
		})
	}
}
