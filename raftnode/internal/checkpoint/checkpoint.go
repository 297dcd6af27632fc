// Package checkpoint is the stored form of a group's whole state.
//
// A checkpoint entry begins every segment. So a replica that is new, or has fallen behind a trim,
// is sent the first checkpoint as its snapshot, and the rest of the segments as ordinary entries.
package checkpoint

import (
	"fmt"

	"github.com/fxamacker/cbor/v2"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/fault"
	"github.com/tlogfs/tlogfs/tlog"
)

// Checkpoint is a group's state at one index. The field names are stored.
type Checkpoint struct {
	Members cluster.Members
	State   []byte
	// Refounded says that this state does not follow from the entries before it: see raftnode.Refound.
	Refounded bool `cbor:",omitempty"`
}

// Encode returns the checkpoint's stored form.
func (c Checkpoint) Encode() []byte {
	encoded, err := cbor.Marshal(c)
	fault.Must(err)
	return encoded
}

// Payload returns the data of an entry that begins a segment with this checkpoint, at the log's present end.
func (c Checkpoint) Payload(log *tlog.Log) []byte {
	_, end := log.Bounds()
	return tlog.CheckpointPayload(end.Position(), end.Time, c.Encode())
}

// First returns the entry that a group begins with.
func (c Checkpoint) First(start tlog.Position) tlog.Entry {
	return tlog.Entry{Index: 1, Term: 1, Data: tlog.CheckpointPayload(start, 0, c.Encode())}
}

// Decode returns the checkpoint in an entry.
func Decode(e tlog.Entry) (Checkpoint, error) {
	var c Checkpoint
	state, ok := e.Checkpoint()
	if !ok {
		return c, fmt.Errorf("entry %d is no checkpoint: %w", e.Index, tlog.ErrMalformed)
	}
	err := cbor.Unmarshal(state, &c)
	return c, err
}

// MustDecode is Decode for a running replica, which stops if the entry is no checkpoint.
func MustDecode(e tlog.Entry) Checkpoint {
	c, err := Decode(e)
	fault.Must(err)
	return c
}

// Snapshot returns a checkpoint entry as a Raft snapshot.
func Snapshot(e tlog.Entry) *raftpb.Snapshot {
	metadata := &raftpb.SnapshotMetadata{Index: &e.Index, Term: &e.Term, ConfState: cluster.ConfState(MustDecode(e).Members)}
	return &raftpb.Snapshot{Data: e.Data, Metadata: metadata}
}

// Saved reads the state that the store's last flush saved, and the index that it belongs to.
func Saved(log *tlog.Log) (c Checkpoint, index uint64, ok bool) {
	saved, ok := log.Snapshot()
	ok = ok && cbor.Unmarshal(saved.State, &c) == nil
	return c, saved.Index, ok
}

// Latest reads the newest state that is known to be committed, from a log that is not blank.
func Latest(log *tlog.Log, commit uint64) (c Checkpoint, index uint64, err error) {
	sealed, live := log.Segments()
	index = live.Start.Index
	if len(sealed) > 0 && (index > commit || live.End.Byte == 0) {
		index = sealed[len(sealed)-1].Start.Index
	}
	if saved, at, ok := Saved(log); ok && at >= index {
		return saved, at, nil
	}
	entries, err := log.Entries(index, index+1, 0)
	if err != nil {
		return c, 0, err
	}
	c, err = Decode(entries[0])
	return c, index, err
}
