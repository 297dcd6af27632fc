package transport

import (
	"fmt"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// A Raft message is uvarints, followed by its bytes. Unlike protobuf, that lets
// records be sent from where they lie, and be used where they were received.
//
//	type, to, from, term, log term, index, commit, reject, reject hint, context length, entry count
//	for each entry: index, term, type, length
//	the context, and each entry's data
//
// A snapshot travels as its one checkpoint entry.
const (
	messageFields = 11
	entryFields   = 4
)

func carried(m *raftpb.Message) []*raftpb.Entry {
	if m.Snapshot != nil {
		return []*raftpb.Entry{entry.ToRaft(new(entry.FromSnapshot(m.Snapshot)))}
	}
	return m.Entries
}

// appendMessage encodes all of a message but its last entry's data, which it returns.
func appendMessage(dst []byte, m *raftpb.Message) (_, last []byte) {
	var reject uint64
	if m.GetReject() {
		reject = 1
	}
	entries := carried(m)
	dst = tlog.AppendUvarints(dst, uint64(m.GetType()), m.GetTo(), m.GetFrom(), m.GetTerm(), m.GetLogTerm(), m.GetIndex(), m.GetCommit(),
		reject, m.GetRejectHint(), uint64(len(m.Context)), uint64(len(entries)))
	for _, e := range entries {
		dst = tlog.AppendUvarints(dst, e.GetIndex(), e.GetTerm(), uint64(e.GetType()), uint64(len(e.Data)))
	}
	last = m.Context
	for _, e := range entries {
		dst = append(dst, last...)
		last = e.Data
	}
	return dst, last
}

var errMessage = fmt.Errorf("%w: a Raft message is cut short, or has bytes left over", tlog.ErrMalformed)

// decodeMessage returns a message that shares body's memory.
func decodeMessage(body []byte) (*raftpb.Message, error) {
	// Raft's types point to each field, so the fields are allocated together with them.
	d := &struct {
		raftpb.Message
		f      [messageFields]uint64
		kind   raftpb.MessageType
		reject bool
	}{}
	body, ok := tlog.ReadUvarints(body, d.f[:])
	if !ok || d.f[0] > 255 || d.f[10] > min(uint64(len(body)/entryFields), rawnode.MaxMessageBytes) {
		return nil, errMessage
	}
	d.kind = raftpb.MessageType(d.f[0])
	d.reject = d.f[7] != 0
	d.Message = raftpb.Message{
		Type: &d.kind, To: &d.f[1], From: &d.f[2], Term: &d.f[3], LogTerm: &d.f[4],
		Index: &d.f[5], Commit: &d.f[6], Reject: &d.reject, RejectHint: &d.f[8],
	}
	entries := make([]struct {
		raftpb.Entry
		f [entryFields]uint64
	}, d.f[10])
	for i := 0; ok && i < len(entries); i++ {
		body, ok = tlog.ReadUvarints(body, entries[i].f[:])
	}
	take := func(size uint64) (data []byte) {
		ok = ok && size <= uint64(len(body))
		if ok && size > 0 {
			data, body = body[:size:size], body[size:]
		}
		return data
	}
	d.Context = take(d.f[9])
	for i := range entries {
		e := &entries[i]
		e.Index, e.Term = &e.f[0], &e.f[1]
		e.Data = take(e.f[3])
		if e.f[2] != 0 {
			e.Type = raftpb.EntryConfChangeV2.Enum()
		}
		d.Entries = append(d.Entries, &e.Entry)
	}
	if !ok || len(body) > 0 || d.kind == raftpb.MsgSnap && len(entries) != 1 {
		return nil, errMessage
	}
	if d.kind == raftpb.MsgSnap {
		e := d.Entries[0]
		d.Snapshot = &raftpb.Snapshot{Data: e.Data, Metadata: &raftpb.SnapshotMetadata{Index: e.Index, Term: e.Term}}
		d.Entries = nil
	}
	return &d.Message, nil
}
