package membership

import (
	"context"
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Router reaches the catalogue's leader.
type Router interface {
	SyncCatalog(ctx context.Context) error
	ChangeCatalog(ctx context.Context, op *catalog.Op) (uint64, error)
}

// Logs lists the cluster's logs.
type Logs interface {
	Logs() []*catalog.Entry
	Path(id tlog.ID) (path string, ok bool)
}

// Admin carries out an operator's commands about nodes.
type Admin struct {
	Operator     meta.Caller
	Nodes        *View
	Router       Router
	Logs         Logs
	MajorityLive func(replicas []raftnode.ReplicaID) bool
}

// SetState drains, removes or resumes a node. It refuses a drain or a removal that could not finish.
func (a *Admin) SetState(ctx context.Context, c meta.Caller, name string, state catalog.MemberState) error {
	if !c.Manages(a.Operator) {
		return errcode.NotPermitted.New("only root and the user who runs the daemon may manage nodes")
	}
	if err := a.Router.SyncCatalog(ctx); err != nil {
		return err
	}
	members := a.Nodes.Current()
	i := slices.IndexFunc(members, func(m catalog.Member) bool { return m.Name == name })
	if i < 0 {
		return errcode.NotFound.New("there is no node %q", name)
	}
	if state != catalog.Active {
		if err := a.checkReplicasCanLeave(members[i], state); err != nil {
			return err
		}
	}
	_, err := a.Router.ChangeCatalog(ctx, &catalog.Op{Member: &catalog.MemberChange{ID: members[i].ID, State: state}})
	return err
}

func (a *Admin) checkReplicasCanLeave(m catalog.Member, state catalog.MemberState) error {
	for _, entry := range a.Logs.Logs() {
		p := &entry.Placement
		if p.On(m.ID) == 0 || a.Nodes.LostForGood(p) {
			continue
		}
		path, _ := a.Logs.Path(entry.ID)
		if !a.MajorityLive(p.Replicas) {
			return errcode.Busy.New("log %q has no quorum, so its replica on %s cannot be moved; bring its nodes back first", path, m.Name)
		}
		if state == catalog.Draining && m.State == catalog.Active && len(p.Staying()) <= p.Want && a.Nodes.Replacement(p) == 0 {
			return errcode.Busy.New("no other node can take the replica of %q; add a node, or remove %s to go on with fewer replicas", path, m.Name)
		}
	}
	return nil
}
