package fetcher

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// SurvivingStates returns a log's state as some nodes have it, with no quorum needed. It leaves out a replica that
// is blank or cannot be loaded, and fails if a node does not answer. It needs cluster version 2.
func (f *Fetcher) SurvivingStates(ctx context.Context, log tlog.ID, nodes []raftnode.NodeID) (states []*logstate.State, err error) {
	for _, node := range nodes {
		reply, err := f.Calls.Ask(ctx, node, rpc.LocalStat, rpc.Query{Log: log}, nil)
		if err != nil {
			return nil, errcode.Unavailable.New("a node that still has a replica of the log does not answer; bring it back, or replace it: %v", err)
		}
		if reply.State != nil {
			states = append(states, reply.State)
		}
	}
	return states, nil
}

func (f *Fetcher) statHere(_ context.Context, q rpc.Query, _ *tlog.Buffer) (rpc.Reply, error) {
	_, state, _ := f.Replicas.Get(q.Log) // A replica that has no state is an answer too.
	return rpc.Reply{State: state}, nil
}
