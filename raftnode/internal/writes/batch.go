package writes

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/tlog"
)

// Batch is consecutive writes that share one sync.
type Batch []*raftpb.Message

// Snapshot returns the snapshot that the batch installs, or nil.
func (b Batch) Snapshot() *raftpb.Snapshot { return b[0].Snapshot }

// Queue hands the batch to the store's journal without waiting, and reports whether the journal took it.
func (b Batch) Queue(log *tlog.Log, done func(error)) bool {
	if b.Snapshot() != nil {
		return false
	}
	hard, entries := b.combine(log.HardState())
	return log.Queue(hard, entries, done)
}

// Write makes any batch durable, and waits for the disk.
func (b Batch) Write(log *tlog.Log) error {
	hard, entries := b.combine(log.HardState())
	if snapshot := b.Snapshot(); snapshot != nil {
		if err := log.Reset(hard, entry.FromSnapshot(snapshot)); err != nil || len(entries) == 0 {
			return err
		}
	}
	return log.Write(hard, entries)
}

// combine returns what the disk must hold after the whole batch.
func (b Batch) combine(stored tlog.HardState) (hard tlog.HardState, entries []tlog.Entry) {
	hard = stored
	for _, m := range b {
		if m.Term != nil {
			hard = tlog.HardState{Term: m.GetTerm(), Vote: m.GetVote(), Commit: m.GetCommit()}
		}
		if len(m.Entries) > 0 && len(entries) > 0 { // Later entries replace earlier ones.
			entries = entries[:max(m.Entries[0].GetIndex(), entries[0].Index)-entries[0].Index]
		}
		entries = slices.Grow(entries, len(m.Entries))
		for _, e := range m.Entries {
			entries = append(entries, entry.FromRaft(e))
		}
	}
	return hard, entries
}
