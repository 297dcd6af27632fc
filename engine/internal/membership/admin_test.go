package membership_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
)

func TestACommandThatCouldNotFinishIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		operator := meta.Caller{UID: 1000}
		nodes := nodetest.StartCluster(t, 3, func(c *node.Config) { c.Operator = operator })
		nodes[0].Create("everywhere")
		nodes[2].Set(nodes[2].Create("on-n3"), "replicas", "1")
		time.Sleep(5 * time.Second)
		nodetest.Must(t, nodes[2].Close())
		synctest.Wait() // The others notice that the links have closed.
		for _, c := range []struct {
			name   string
			caller meta.Caller
			node   string
			state  catalog.MemberState
			want   error
		}{
			{"another user", meta.Caller{UID: 1001}, "n2", catalog.Removing, errcode.NotPermitted},
			{"an unknown node", operator, "n9", catalog.Removing, errcode.NotFound},
			{"a drain with no node to take the replicas", operator, "n2", catalog.Draining, errcode.Busy},
			{"a removal of a log's only way back", meta.System, "n3", catalog.Removing, errcode.Busy},
			{"a resumption", operator, "n3", catalog.Active, nil},
		} {
			if err := nodes[0].Admin.SetState(t.Context(), c.caller, c.node, c.state); !errors.Is(err, c.want) {
				t.Errorf("%s: got %v, want %v", c.name, err, c.want)
			}
		}
	})
}
