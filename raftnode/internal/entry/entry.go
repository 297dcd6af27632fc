// Package entry converts between Raft's entries and tlog's, and compares the ends of logs.
package entry

import (
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/tlog"
)

// ID is an entry's place in a log. The field names travel between nodes.
type ID struct{ Term, Index uint64 }

// Before reports whether a log that ends at a would lose an election to one that ends at b.
func (a ID) Before(b ID) bool {
	return a.Term < b.Term || a.Term == b.Term && a.Index < b.Index
}

// Last returns the ID of a log's last durable entry, or zero if the log is blank.
func Last(log *tlog.Log) ID {
	_, end := log.Bounds()
	last := max(end.Index, 1) - 1
	return ID{log.Term(last), last}
}

// FromRaft returns an entry that shares e's data.
func FromRaft(e *raftpb.Entry) tlog.Entry {
	return tlog.Entry{Index: e.GetIndex(), Term: e.GetTerm(), Config: e.GetType() != raftpb.EntryNormal, Data: e.Data}
}

// ToRaft returns an entry that points into e.
func ToRaft(e *tlog.Entry) *raftpb.Entry {
	converted := &raftpb.Entry{Index: &e.Index, Term: &e.Term, Data: e.Data}
	if e.Config {
		converted.Type = raftpb.EntryConfChangeV2.Enum()
	}
	return converted
}

// FromSnapshot returns the checkpoint entry that a snapshot consists of.
func FromSnapshot(s *raftpb.Snapshot) tlog.Entry {
	return tlog.Entry{Index: s.GetMetadata().GetIndex(), Term: s.GetMetadata().GetTerm(), Data: s.GetData()}
}

// Bytes is the total size of the entries' data.
func Bytes(entries []*raftpb.Entry) (total int64) {
	for _, e := range entries {
		total += int64(len(e.Data))
	}
	return total
}
