package raftnode

import (
	"errors"

	"github.com/tlogfs/tlogfs/raftnode/internal/checkpoint"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// SavedState reads a machine's state without loading its group. It returns nil if the saved state may be out of date.
func SavedState(log *tlog.Log) []byte {
	_, end := log.Bounds()
	if c, at, ok := checkpoint.Saved(log); ok && at+1 == end.Index {
		return c.State
	}
	return nil
}

// Replay applies the whole of a stopped node's log to a machine, also the
// entries that are not known to be committed. It reports whether the log has
// had to agree with another replica at any time since its last checkpoint.
func Replay(log *tlog.Log, machine Machine) (shared bool, err error) {
	sealed, live := log.Segments()
	if live.End.Byte == 0 && len(sealed) > 0 {
		live = sealed[len(sealed)-1]
	}
	if live.End.Byte == 0 {
		return false, errors.New("the replica is blank")
	}
	index := live.Start.Index
	restore := func(c checkpoint.Checkpoint) error {
		shared = len(c.Members.Voters) != 1 || c.Members.Voters[0] != ReplicaID(log.Replica())
		return machine.Restore(c.State)
	}
	if c, at, ok := checkpoint.Saved(log); ok && at >= index {
		index = at + 1
		err = restore(c)
	}
	for err == nil && index < live.End.Index {
		var entries []tlog.Entry
		entries, err = log.Entries(index, live.End.Index, rawnode.MaxMessageBytes)
		for _, e := range entries {
			c, notCheckpoint := checkpoint.Decode(e)
			switch {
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
func Ahead(log, other *tlog.Log) bool { return entry.Last(other).Before(entry.Last(log)) }

// Refound makes a stopped node's replica the only member of its group, with all its log committed and a new state.
func Refound(log *tlog.Log, state []byte) error {
	last := entry.Last(log)
	_, end := log.Bounds()
	term := max(log.HardState().Term, last.Term) + 1
	c := checkpoint.Checkpoint{Members: Members{Voters: []ReplicaID{ReplicaID(log.Replica())}}, State: state, Refounded: true}
	refounding := tlog.Entry{Index: end.Index, Term: term, Data: c.Payload(log)}
	if err := log.Write(tlog.HardState{Term: term, Commit: refounding.Index}, []tlog.Entry{refounding}); err != nil {
		return err
	}
	log.TrustTail()
	return nil
}
