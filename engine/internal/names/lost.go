package names

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
)

// isLost reports whether a log can never have a quorum again. While its replicas are changing
// the catalogue cannot always tell, because only the replicas know which of them vote.
func (t *Tree) isLost(ctx context.Context, log *catalog.Entry) bool {
	if t.Nodes.LostForGood(&log.Placement) {
		return true
	}
	if log.Placement.Stable() || !slices.ContainsFunc(log.Placement.Replicas, t.isRemoved) {
		return false
	}
	survivors, err := t.survivors(ctx, log)
	couldGoOn := func(s rpc.Survivor) bool { // All of these vote, however lately they joined.
		return !t.Nodes.LostForGood(&catalog.Placement{Replicas: s.Voters, Converged: math.MaxUint32})
	}
	return err == nil && len(survivors) > 0 && !slices.ContainsFunc(survivors, couldGoOn)
}

func (t *Tree) isRemoved(replica raftnode.ReplicaID) bool {
	return t.Nodes.Member(replica.Node()).State == catalog.Removed
}

// survivors asks the nodes that are left what they have of a log. Before cluster version 2 they cannot be asked.
func (t *Tree) survivors(ctx context.Context, log *catalog.Entry) ([]rpc.Survivor, error) {
	if t.Catalog.ClusterVersion() < 2 {
		return nil, nil
	}
	return t.Local.Survivors(ctx, log.ID, slices.DeleteFunc(slices.Clone(log.Placement.Replicas), t.isRemoved))
}

// checkSurvivors refuses the removal of a lost log while a replica that is left has records under a timed protect.
func (t *Tree) checkSurvivors(ctx context.Context, log *catalog.Entry) error {
	survivors, err := t.survivors(ctx, log)
	for _, survivor := range survivors {
		err = cmp.Or(err, survivor.State.CheckUnprotected(t.Clock.AgreedNanos()))
	}
	return err
}
