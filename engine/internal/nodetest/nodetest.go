// Package nodetest starts whole nodes in memory, for the tests of the packages that make up a node.
// Everything in it works under testing/synctest.
package nodetest

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/reader"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

// Node is a running node, which is closed when its test ends.
type Node struct {
	*node.Node
	Disk *crashable.Disk
	t    testing.TB
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func config(name string, disk *crashable.Disk, changes []func(*node.Config)) node.Config {
	c := node.Config{
		Name: name, Build: rpc.Build{Version: tlog.LatestVersion}, Disk: disk.Mount(), Store: tlog.Options{JournalBytes: 64 << 10},
		FailureGrace: 5 * time.Minute, MaintenanceGrace: time.Hour, WriteTimeout: 30 * time.Second,
		SegmentBytes: 1 << 20, RebuildBytesPerSecond: 128 << 20, Clock: time.Now, Logger: slog.New(slog.DiscardHandler),
	}
	for _, change := range changes {
		change(&c)
	}
	return c
}

// Start returns a node that is alone and ready.
func Start(t testing.TB, changes ...func(*node.Config)) *Node {
	t.Helper()
	return StartCluster(t, 1, changes...)[0]
}

// StartCluster founds a cluster of nodes named n1, n2 and so on, and returns when all are ready.
func StartCluster(t testing.TB, count int, changes ...func(*node.Config)) []*Node {
	t.Helper()
	nodes, errs := make([]*Node, count), make([]error, count)
	peers, wires := map[string]string{}, &switchboard{}
	for i := range nodes {
		name := fmt.Sprint("n", i+1)
		peers[name] = name
	}
	var starting sync.WaitGroup
	for i := range nodes {
		n := &Node{Disk: crashable.New(1 << 30), t: t}
		nodes[i] = n
		c := config(fmt.Sprint("n", i+1), n.Disk, changes)
		if count > 1 {
			c.Network, c.Peers = wires.listen(c.Name), peers
		}
		starting.Go(func() { n.Node, errs[i] = node.Open(t.Context(), c) })
	}
	starting.Wait()
	Must(t, errors.Join(errs...))
	for _, n := range nodes {
		t.Cleanup(func() { _ = n.Close() }) // It fails if the test has broken the disk.
		Must(t, n.Router.Ready(t.Context()))
		n.Versions.AwaitRise(t.Context())
	}
	return nodes
}

// Create makes a log in the top directory, as root, and appends some records to it.
func (n *Node) Create(name string, records ...string) tlog.ID {
	n.t.Helper()
	entry, err := n.Tree.Create(n.t.Context(), meta.System, meta.Root, name, 0o644, tlog.Position{})
	Must(n.t, err)
	n.Append(entry.ID, records...)
	return entry.ID
}

// OpenWriter opens a log as root. The writer is closed when the test ends.
func (n *Node) OpenWriter(log tlog.ID) *appender.Writer {
	n.t.Helper()
	w, err := n.Appender.Open(n.t.Context(), meta.System, log, appender.Options{})
	Must(n.t, err)
	n.t.Cleanup(func() { _ = w.Close(n.Life) }) // The test may have made it fail.
	return w
}

// Append appends some records to a log.
func (n *Node) Append(log tlog.ID, records ...string) {
	n.t.Helper()
	w := n.OpenWriter(log)
	for _, record := range records {
		Must(n.t, w.Write(n.t.Context(), appender.Write{Data: []byte(record)}))
	}
	Must(n.t, w.Close(n.t.Context()))
}

// Set changes a setting or takes an action, as root.
func (n *Node) Set(id tlog.ID, name, value string) {
	n.t.Helper()
	Must(n.t, n.Attrs.ChangeXattr(n.t.Context(), meta.System, id, meta.XattrChange{Name: meta.ControlPrefix + name, Value: value}))
}

// Lookup returns the id of a name in the top directory.
func (n *Node) Lookup(name string) tlog.ID {
	n.t.Helper()
	entry, err := n.Tree.Lookup(n.t.Context(), meta.System, meta.Root, name)
	Must(n.t, err)
	return entry.ID
}

// Records returns all that a log has kept.
func (n *Node) Records(log tlog.ID) (records []string) {
	n.t.Helper()
	cursor, err := n.Fetcher.Open(n.t.Context(), meta.System, log, false)
	Must(n.t, err)
	r, err := reader.New(n.t.Context(), cursor, view.View{}, n.Host.Now)
	Must(n.t, err)
	defer r.Close()
	for {
		record, err := r.Next(n.t.Context())
		if errors.Is(err, io.EOF) {
			return records
		}
		Must(n.t, err)
		records = append(records, string(record.Data))
	}
}
