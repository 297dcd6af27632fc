package replica_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/raftnode"
)

func TestOnlyTheLeaderGivesTheCurrentState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := nodetest.StartCluster(t, 3)
		log := nodes[0].Create("log", "a", "b")
		time.Sleep(time.Second)
		for _, n := range nodes {
			replicas := n.Router.Replicas
			nodetest.Must(t, replicas.Barrier(t.Context(), log))
			g, state, err := replicas.Get(log)
			nodetest.Must(t, err)
			if state.Next.Record != 2 {
				t.Errorf("after a barrier %s has %d records", n.Config.Name, state.Next.Record)
			}
			state, err = replicas.Current(t.Context(), log)
			if replicas.Leads(g) != (n == nodes[0]) {
				t.Errorf("%s takes node %d for the leader", n.Config.Name, g.Leader())
			} else if n == nodes[0] && (err != nil || state.Next.Record != 2) {
				t.Errorf("the leader gave %+v, %v", state, err)
			} else if n != nodes[0] && !errors.Is(err, raftnode.NotLeaderError{Leader: 1}) {
				t.Errorf("a follower gave %+v, %v", state, err)
			}
		}
		if _, _, err := nodes[0].Router.Replicas.Get(log + 1); !errors.Is(err, raftnode.ErrNoReplica) {
			t.Errorf("a log that is not here gave %v", err)
		}
	})
}

func TestALeaderWithNoQuorumHasOnlyAStateThatMayBeBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := nodetest.StartCluster(t, 3)
		log := nodes[0].Create("log", "a")
		nodetest.Must(t, errors.Join(nodes[1].Close(), nodes[2].Close()))
		replicas := nodes[0].Router.Replicas
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if state, err := replicas.Current(ctx, log); err == nil {
			t.Errorf("it vouches for %+v", state)
		}
		if _, state, err := replicas.Get(log); err != nil || state.Next.Record != 1 {
			t.Errorf("its last state is %+v, %v", state, err)
		}
	})
}
