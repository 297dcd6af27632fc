package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/tlogfs/tlogfs/engine/internal/identity"
	"github.com/tlogfs/tlogfs/engine/internal/mesh"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// RejoinAtNextStart stops a node whose data cannot be trusted, with a tlog.LossError as the cause. Its next start
// sets the data aside and joins the cluster as a wiped node does.
func (n *Node) RejoinAtNextStart(reason string) { n.stop(n.Store.Distrust(reason)) }

// rejoin starts a node that may have forgotten votes or entries as a new member, in place of the old one.
//
// No data moves until a quorum of the others has admitted the new member. So if they have lost their
// data too, no empty cluster is founded, and the operator finds the files where they were. After a crash in between,
// the loss is found again and a further member replaces the new one, which has never voted.
func (n *Node) rejoin(ctx context.Context, loss *tlog.LossError) error {
	c := &n.Config
	advice := fmt.Sprintf("run `tlogfs recover %s` to go on with what is left", c.DataDir)
	if !loss.Noted {
		advice = "put back what is missing, or " + advice
	}
	refusal := fmt.Errorf("%w; %s", loss, advice)
	if c.Network == nil {
		return refusal
	}
	id, err := identity.New().NextRun(c.flags())
	if err != nil {
		return err
	}
	fs, err := n.openDisk()
	if err != nil {
		return err
	}
	folder, err := tlog.Abandon(fs, c.Store, func() error { return n.replaceMember(ctx, &id, loss) })
	switch err := errors.Join(err, fs.Close()); {
	case errors.Is(err, mesh.ErrNoCluster):
		return fmt.Errorf("%w. If it is a member of a cluster, start it with --join instead", refusal)
	case errors.Is(err, disk.ErrImmovable):
		return fmt.Errorf("%w. It cannot rejoin by itself, because %w; a member can join again with an empty data directory", refusal, err)
	case err != nil:
		return err
	}
	c.Logger.Warn("set the node's data aside and joined the cluster as a new member", "folder", folder, "reason", loss.Reason)
	if err := n.openStore(); err != nil {
		return err
	}
	return n.saveEnrolment(id)
}

// checkMayFound returns why an empty data directory must not found a cluster. A node that was stopped while it
// rejoined has such a directory, and would otherwise serve an empty cluster beside the real one.
func (n *Node) checkMayFound() error {
	folder, err := n.Store.Abandoned()
	if err != nil || folder == "" {
		return err
	}
	return fmt.Errorf("this node was a member of a cluster, and has set its data aside; start it with --join, or move %s away to found a new cluster", folder)
}

// repairGaps fetches the sealed segments that the start found to be lost from the other replicas.
func (n *Node) repairGaps() {
	gaps := n.Store.Gaps()
	if len(gaps) == 0 {
		return
	}
	n.Config.Logger.Warn("segments are lost, and will be fetched from other replicas", "count", len(gaps), "first", gaps[0])
	if n.Router.Ready(n.Life) == nil {
		n.Scrubber.Mend(n.Life, gaps)
	}
}

// replaceMember completes id by joining the cluster.
func (n *Node) replaceMember(ctx context.Context, id *identity.Identity, loss *tlog.LossError) (err error) {
	config := n.Config.mesh()
	config.JoinOnly = true
	if n.mesh == nil {
		n.mesh = mesh.New(config, id.Identity)
	} else {
		n.mesh.StartOver(id.Identity)
	}
	n.Config.Logger.Warn("the node's data cannot be trusted, so it waits for a majority of the others to take it in as a new member; "+
		"if they cannot, stop it and run `tlogfs recover`", "reason", loss.Reason)
	id.Identity, err = n.mesh.Rejoin(ctx)
	return err
}
