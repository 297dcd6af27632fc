package raftnode

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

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
// If damage stops it, the machine has the state before the damage.
func Replay(log *tlog.Log, machine Machine) (shared bool, err error) {
	r := replayer{log: log, machine: machine}
	err = r.run(entry.Last(log).Index)
	return r.shared, err
}

// CommittedMembers returns a group's replicas as a stopped node's log has them.
func CommittedMembers(log *tlog.Log) (Members, error) {
	start, _ := log.Bounds()
	r := replayer{log: log}
	err := r.run(max(log.HardState().Commit, start.Index))
	return r.members, err
}

// replayer applies a log outside Raft, and goes past any damaged entry whose effect can still be told.
type replayer struct {
	log     *tlog.Log
	machine Machine // nil if only the members are wanted
	members Members
	shared  bool
	// mayBeRepaired, if set, says at which damaged records to stop, with a repairableError.
	mayBeRepaired func(index uint64) bool
}

// repairableError says that a replay has applied all before a damaged entry of which a good copy may yet be found.
type repairableError struct{ index uint64 }

func (e repairableError) Error() string {
	return fmt.Sprintf("another replica may have a good copy of entry %d", e.index)
}

// run brings the state to the entry at last.
func (r *replayer) run(last uint64) error {
	index, err := r.restoreNewest(last)
	for err == nil && index <= last {
		var entries []tlog.Entry
		var whole bool
		entries, whole, err = r.read(index, last)
		for i := 0; err == nil && i < len(entries); i++ {
			err = r.apply(entries[i], whole)
			index++
		}
	}
	return err
}

// read returns entries from index on. If whole is false, there is one, and it is what is left of a damaged entry.
func (r *replayer) read(index, last uint64) (entries []tlog.Entry, whole bool, err error) {
	entries, err = r.log.Entries(index, last+1, rawnode.MaxMessageBytes)
	damage, damaged := errors.AsType[*tlog.DamageError](err)
	if !damaged || damage.At.Index != index {
		return entries, true, err
	}
	remnant, ok := r.log.Remnant(damage.At)
	// A checkpoint only sums up what came before, unless it refounds the group, and then it begins a term.
	if !ok || !remnant.Whole && damage.At.Byte == 0 && r.log.Term(index-1) != remnant.Entry.Term {
		return nil, false, err
	}
	return []tlog.Entry{remnant.Entry}, remnant.Whole, nil
}

// restoreNewest restores the newest state up to last that can be read, and returns the index after it.
func (r *replayer) restoreNewest(last uint64) (next uint64, err error) {
	saved, savedAt, haveSaved := checkpoint.Saved(r.log)
	sealed, live := r.log.Segments()
	for _, segment := range slices.Backward(append(sealed, live)) {
		index := segment.Start.Index
		if haveSaved && savedAt >= index && savedAt <= last {
			return savedAt + 1, r.restore(saved)
		}
		if segment.End.Byte == 0 || index > last {
			continue
		}
		entries, whole, failure := r.read(index, index)
		if failure == nil && whole {
			return index + 1, r.apply(entries[0], true)
		}
		_, err = r.log.Entries(index, index+1, 0)
	}
	return 0, cmp.Or(err, errors.New("the replica has no checkpoint"))
}

func (r *replayer) restore(c checkpoint.Checkpoint) error {
	r.members = c.Members
	r.shared = !slices.Equal(c.Members.Voters, []ReplicaID{ReplicaID(r.log.Replica())})
	if r.machine == nil {
		return nil
	}
	return r.machine.Restore(c.State)
}

func (r *replayer) apply(e tlog.Entry, whole bool) error {
	_, isCheckpoint := e.Checkpoint()
	switch {
	case e.Config:
		return r.changeMembers(e.Data)
	case isCheckpoint && whole:
		c, err := checkpoint.Decode(e)
		if err != nil {
			return err
		}
		return r.restore(c)
	case isCheckpoint || len(e.Data) == 0 || r.machine == nil:
		return nil
	case !whole && r.mayBeRepaired != nil && r.mayBeRepaired(e.Index):
		return repairableError{e.Index}
	}
	result, err := r.machine.Apply(e.Data)
	// No leader appends records that it has refused, so a refusal shows that the command is damaged too.
	if outcome, ok := result.(interface{ Refused() bool }); !whole && (err != nil || ok && outcome.Refused()) {
		_, damage := r.log.Entries(e.Index, e.Index+1, 0)
		return errors.Join(fmt.Errorf("the command of entry %d is unreadable", e.Index), damage)
	}
	return err
}

func (r *replayer) changeMembers(encoded []byte) error {
	var change raftpb.ConfChangeV2
	if err := proto.Unmarshal(encoded, &change); err != nil {
		return err
	}
	r.shared = true
	for _, single := range change.GetChanges() {
		id := ReplicaID(single.GetNodeId())
		changed := func(replicas []ReplicaID, addedBy raftpb.ConfChangeType) []ReplicaID {
			replicas = slices.DeleteFunc(slices.Clone(replicas), func(other ReplicaID) bool { return other == id })
			if single.GetType() == addedBy {
				replicas = append(replicas, id)
			}
			slices.Sort(replicas)
			return replicas
		}
		r.members.Voters = changed(r.members.Voters, raftpb.ConfChangeAddNode)
		r.members.Learners = changed(r.members.Learners, raftpb.ConfChangeAddLearnerNode)
	}
	return nil
}

// Ahead reports whether one replica's log is further on than another's, as an election would judge.
func Ahead(log, other *tlog.Log) bool { return entry.Last(other).Before(entry.Last(log)) }

// Refound makes a stopped node's replica the only member of its group, with all its log committed and a new state.
func Refound(log *tlog.Log, state []byte) error {
	last := entry.Last(log)
	_, end := log.Bounds()
	end.Index = max(end.Index, 1) // The log may be blank.
	term := max(log.HardState().Term, last.Term) + 1
	c := checkpoint.Checkpoint{Members: Members{Voters: []ReplicaID{ReplicaID(log.Replica())}}, State: state, Refounded: true}
	refounding := tlog.Entry{Index: end.Index, Term: term, Data: c.Payload(log)}
	if err := log.Write(tlog.HardState{Term: term, Commit: refounding.Index}, []tlog.Entry{refounding}); err != nil {
		return err
	}
	log.TrustTail()
	return nil
}
