package fetcher

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Survivors asks the nodes of some replicas what they have of a log, with no quorum. It leaves out those that have nothing.
func (f *Fetcher) Survivors(ctx context.Context, log tlog.ID, replicas []raftnode.ReplicaID) (survivors []rpc.Survivor, err error) {
	for _, replica := range replicas {
		reply, err := f.Calls.Ask(ctx, replica.Node(), rpc.LocalStat, rpc.Query{Log: log}, nil)
		if err != nil {
			return nil, errcode.Unavailable.New("a node that still has a replica of the log does not answer; bring it back, or replace it: %v", err)
		}
		if reply.State != nil && reply.Detail != nil {
			survivors = append(survivors, rpc.Survivor{State: reply.State, Voters: reply.Detail.Members.Voters})
		}
	}
	return survivors, nil
}

func (f *Fetcher) statHere(_ context.Context, q rpc.Query, _ *tlog.Buffer) (rpc.Reply, error) {
	g, state, _ := f.Replicas.Get(q.Log)
	if state == nil { // A replica that has no state is an answer too.
		return rpc.Reply{}, nil
	}
	return rpc.Reply{State: state, Detail: &rpc.Detail{Members: g.Members()}}, nil
}
