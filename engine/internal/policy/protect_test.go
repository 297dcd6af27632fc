package policy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

func TestOnlyTheOperatorSetsATimedProtectAndNobodyShortensIt(t *testing.T) {
	operator := meta.Caller{UID: 7}
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		for _, id := range []tlog.ID{n.Create("a"), meta.Root} {
			nodetest.MustFail(t, set(t, n, meta.System, id, "protect=1d"), errcode.NotPermitted)
			nodetest.Must(t, set(t, n, operator, id, "protect=1d"))
			nodetest.Must(t, set(t, n, operator, id, "protect=2 Days"))
			for _, setting := range []string{"protect=47h", "protect=none", "protect=until-archived", "protect"} {
				nodetest.MustFail(t, set(t, n, operator, id, setting), errcode.NotPermitted)
				nodetest.MustFail(t, set(t, n, meta.System, id, setting), errcode.NotPermitted)
			}
			for _, setting := range []string{"expire.after=47h", "retain.max-bytes=1g"} {
				nodetest.MustFail(t, set(t, n, meta.System, id, setting), errcode.Invalid)
			}
			if got, err := n.Attrs.GetXattr(t.Context(), meta.System, id, "user.tlog.protect"); got != "2d" {
				t.Errorf("protect is %q: %v", got, err)
			}
		}
	}, func(c *node.Config) { c.Operator = operator })
}

func TestATimedProtectHoldsAgainstRemovalUntilTheLastRecordIsOld(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		n.Create("other")
		log := n.Create("a", "one")
		setAll(t, n, log, "protect=1m archive-on-close=default")
		time.Sleep(30 * time.Second)
		n.Append(log, "two")
		for _, phase := range []logstate.Phase{logstate.Open, logstate.Archived} {
			wantPhase(t, n, log, 29*time.Second, phase)
			nodetest.MustFail(t, nodes[1].Remove("a"), errcode.NotPermitted)
			nodetest.MustFail(t, nodes[2].Rename("other", "a"), errcode.NotPermitted)
			n.Chmod(log, 0o444)
		}
		time.Sleep(3 * time.Second)
		nodetest.Must(t, n.Remove("a"))
	}, rootAt(t.TempDir()))
}

func TestATimedProtectHoldsAgainstRetention(t *testing.T) {
	record := strings.Repeat("x", 5000)
	for _, setting := range []string{"retain.age=1ms", "retain.bytes=0", "retain.records=0", "retain.max-bytes=4096"} {
		nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
			log := n.Create("a")
			setAll(t, n, log, setting+" protect=32s")
			n.Append(log, record)
			time.Sleep(20 * time.Second)
			n.Append(log, record)
			for _, step := range []struct {
				after time.Duration
				first uint64
			}{{11 * time.Second, 0}, {4 * time.Second, 1}, {16 * time.Second, 1}, {4 * time.Second, 2}} {
				time.Sleep(step.after)
				if first := n.State(log).First.Record; first != step.first {
					t.Fatalf("%s: the log starts at %d, and should start at %d", setting, first, step.first)
				}
			}
		})
	}
}

func TestASuccessorHasTheLongerProtectOfItsPredecessorAndItsDirectory(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		setAll(t, n, n.Create("a"), "protect=1h")
		setAll(t, n, n.Create("b"), "protect=3h")
		setAll(t, n, meta.Root, "protect=2h")
		for name, want := range map[string]time.Duration{"a": 2 * time.Hour, "b": 3 * time.Hour} {
			n.Set(n.Lookup(name), "rotate", name+".1")
			if got := n.State(n.Lookup(name)).Attrs.Settings.ProtectFor; got != want {
				t.Errorf("the successor of %s is protected for %v", name, got)
			}
		}
	})
}

func TestARotationDoesNotUndoAChangeThatRacesWithIt(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("a")
		copied := n.State(log).Attrs.Settings
		setAll(t, n, log, "protect=1h")
		_, err := n.Router.ChangeLog(t.Context(), log, &logstate.Op{Intent: &logstate.IntentStep{ID: 100, Rotate: true, Settings: &copied}})
		nodetest.MustFail(t, err, errcode.Conflict)
	})
}
