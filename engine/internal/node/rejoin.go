package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/tlogfs/tlogfs/engine/internal/identity"
	"github.com/tlogfs/tlogfs/engine/internal/mesh"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// RejoinAtNextStart stops a node whose data cannot be trusted, with a tlog.LossError as the cause. Its next start
// sets the data aside and joins the cluster as a wiped node does.
func (n *Node) RejoinAtNextStart(reason string) { n.stop(n.Store.Distrust(reason)) }

// rejoin starts a node that may have forgotten votes or entries as a new member, in place of the old one.
//
// Nothing on the disk changes until a quorum of the others has admitted the new member. So if they have lost their
// data too, no empty cluster is founded, and the operator finds the files where they were. After a crash in between,
// the loss is found again and a further member replaces the new one, which has never voted.
func (n *Node) rejoin(ctx context.Context, loss *tlog.LossError) error {
	c := &n.Config
	refusal := fmt.Errorf("%w; put back what is missing, or run `tlogfs recover %s` to go on with what is left", loss, c.DataDir)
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
	folder, err := n.replaceMember(ctx, fs, &id, loss, refusal)
	if err := errors.Join(err, fs.Close()); err != nil {
		return err
	}
	c.Logger.Warn("set the node's data aside and joined the cluster as a new member", "folder", folder, "reason", loss.Reason)
	if err := n.openStore(); err != nil {
		return err
	}
	return n.saveEnrolment(id)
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

// replaceMember completes id by joining the cluster, and then sets all on the disk aside.
func (n *Node) replaceMember(ctx context.Context, fs disk.FS, id *identity.Identity, loss *tlog.LossError, refusal error) (folder string, err error) {
	logs, err := raftnode.Irreplaceable(fs)
	if err != nil {
		return "", err
	}
	if len(logs) > 0 {
		return "", fmt.Errorf("%w. It does not rejoin by itself, because log %d and %d more have no majority without it; "+
			"at their cost it can join again with an empty data directory", refusal, logs[0], len(logs)-1)
	}
	config := n.Config.mesh()
	config.JoinOnly = true
	if n.mesh == nil {
		n.mesh = mesh.New(config, id.Identity)
	} else {
		n.mesh.StartOver(id.Identity)
	}
	n.Config.Logger.Warn("the node's data cannot be trusted, so it waits for a majority of the others to take it in as a new member; "+
		"if they cannot, stop it and run `tlogfs recover`", "reason", loss.Reason)
	id.Identity, err = n.mesh.Enrol(ctx, meta.Attrs{})
	if errors.Is(err, mesh.ErrNoCluster) {
		return "", fmt.Errorf("%w. If it is a member of a cluster, start it with --join instead", refusal)
	}
	if err != nil {
		return "", err
	}
	return fs.SetAllAside()
}
