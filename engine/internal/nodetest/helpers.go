package nodetest

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Run runs a test under synctest, on a cluster whose version has risen as far as its builds allow.
func Run(t *testing.T, count int, test func(t *testing.T, nodes []*Node), changes ...func(*node.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		nodes := StartCluster(t, count, changes...)
		for _, n := range nodes {
			if err := n.Versions.Require(t.Context(), n.Config.Build.Version, "the test"); !errors.Is(err, errcode.Unsupported) {
				Must(t, err)
			}
		}
		test(t, nodes)
	})
}

// RunAlone is Run for one node.
func RunAlone(t *testing.T, test func(t *testing.T, n *Node), changes ...func(*node.Config)) {
	t.Helper()
	Run(t, 1, func(t *testing.T, nodes []*Node) { test(t, nodes[0]) }, changes...)
}

// MustFail ends the test unless err has a code.
func MustFail(t testing.TB, err error, code errcode.Code) {
	t.Helper()
	if !errors.Is(err, code) {
		t.Fatalf("got %v, and want %v", err, code)
	}
}

// Eventually ends the test unless a condition is met within a minute.
func Eventually(t testing.TB, what string, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !met(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// At is a name in the top directory.
func At(name string) meta.Name { return meta.Name{Dir: meta.Root, Name: name} }

// Remove deletes a name in the top directory, as root.
func (n *Node) Remove(name string) error {
	return n.Tree.Remove(n.t.Context(), meta.System, meta.Root, name)
}

// Rename moves a name within the top directory, as root.
func (n *Node) Rename(from, to string) error {
	return n.Tree.Rename(n.t.Context(), meta.System, At(from), At(to), false)
}

// Chmod changes a file's mode, as root.
func (n *Node) Chmod(id tlog.ID, mode uint32) {
	n.t.Helper()
	Must(n.t, n.Attrs.SetAttr(n.t.Context(), meta.System, id, meta.Change{Mode: &mode}))
}

// State returns a log's current state.
func (n *Node) State(log tlog.ID) *logstate.State {
	n.t.Helper()
	state, err := n.Router.LogState(n.t.Context(), log)
	Must(n.t, err)
	return state
}

// HasReplica reports whether a log takes space on this node.
func (n *Node) HasReplica(log tlog.ID) bool { return n.Store.Log(log) != nil }

// WantRecords ends the test unless a log has kept exactly these records.
func (n *Node) WantRecords(log tlog.ID, want ...string) {
	n.t.Helper()
	if got := n.Records(log); !slices.Equal(got, want) {
		n.t.Fatalf("the log has %q, and should have %q", got, want)
	}
}
