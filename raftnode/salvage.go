package raftnode

import (
	"errors"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/tlog"
)

// Replay applies the whole of a stopped node's log to a machine, also the
// entries that are not known to be committed. It reports whether the log has
// ever had to agree with another replica since its last checkpoint.
func Replay(log *tlog.Log, machine Machine) (shared bool, err error) {
	sealed, live := log.Segments()
	if live.End.Byte == 0 && len(sealed) > 0 {
		live = sealed[len(sealed)-1]
	}
	if live.End.Byte == 0 {
		return false, errors.New("the replica is blank")
	}
	index := live.Start.Index
	restore := func(c checkpoint) error {
		shared = len(c.Members.Voters) != 1 || c.Members.Voters[0] != ReplicaID(log.Replica())
		return machine.Restore(c.State)
	}
	if c, at, ok := savedCheckpoint(log); ok && at >= index {
		index, err = at+1, restore(c)
	}
	for err == nil && index < live.End.Index {
		var entries []tlog.Entry
		entries, err = log.Entries(index, live.End.Index, maxMessageBytes)
		for _, e := range entries {
			switch c, notCheckpoint := decodeCheckpoint(e); {
			case e.Config:
				shared = true
			case notCheckpoint == nil:
				err = errors.Join(err, restore(c))
			case len(e.Data) > 0:
				_, failure := machine.Apply(e.Data)
				err = errors.Join(err, failure)
			}
			index++
		}
	}
	return shared, err
}

// Ahead reports whether one replica's log is further on than another's, as an election would judge.
func Ahead(log, other *tlog.Log) bool { return lastEntry(other).before(lastEntry(log)) }

// Refound makes a stopped node's replica the only member of its group, with all its log committed and a new state.
func Refound(log *tlog.Log, state []byte) error {
	_, end := log.Bounds()
	term := max(log.HardState().Term, lastEntry(log).Term) + 1
	c := checkpoint{Members: Members{Voters: []ReplicaID{ReplicaID(log.Replica())}}, State: state, Refounded: true}
	entry := tlog.Entry{Index: end.Index, Term: term, Data: tlog.CheckpointPayload(end.Position(), end.Time, encode(c))}
	if err := log.Write(tlog.HardState{Term: term, Commit: entry.Index}, []tlog.Entry{entry}); err != nil {
		return err
	}
	log.TrustTail()
	return nil
}

// applyCheckpoint does nothing at most checkpoints, which only sum up what came before.
// A replica that is being filled across a refounding takes the new state and members.
func (g *Group) applyCheckpoint(e tlog.Entry) {
	c, err := decodeCheckpoint(e)
	if must(err); !c.Refounded {
		return
	}
	must(g.machine.Restore(c.State))
	change := func(kind raftpb.ConfChangeType, replica ReplicaID) {
		g.members = membersOf(g.raft.ApplyConfChange(singleChange(kind, replica)))
	}
	survivor := c.Members.Voters[0]
	change(raftpb.ConfChangeAddNode, survivor)
	for _, replica := range slices.Concat(g.members.Voters, g.members.Learners) {
		if replica != survivor && replica != g.self() {
			change(raftpb.ConfChangeRemoveNode, replica)
		}
	}
}
