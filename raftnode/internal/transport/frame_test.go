package transport

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/tlog"
)

const sender cluster.NodeID = 2

func encodeFrame(f frame) []byte { return slices.Concat(f.append(nil)) }

func readFrame(encoded []byte) (frame, error) {
	return (&frameReader{from: sender, source: bytes.NewReader(encoded)}).read()
}

func raftMessage(kind raftpb.MessageType, change func(*raftpb.Message)) frame {
	m := &raftpb.Message{
		Type: kind.Enum(), To: new(uint64(cluster.NewReplicaID(1, 3))), From: new(uint64(cluster.NewReplicaID(sender, 4))),
		Term: new(uint64(5)), LogTerm: new(uint64(4)), Index: new(uint64(300)), Commit: new(uint64(299)),
	}
	change(m)
	return frame{kind: raftFrame, id: 7, message: m}
}

func withEntries(entries ...tlog.Entry) func(*raftpb.Message) {
	return func(m *raftpb.Message) {
		for i := range entries {
			m.Entries = append(m.Entries, entry.ToRaft(&entries[i]))
		}
	}
}

func goodFrames() []frame {
	return []frame{
		{kind: heartbeatFrame, method: fullFlag | leavingFlag, id: 1 << 60},
		{kind: callFrame, method: 1, id: 9, body: []byte("question")},
		{kind: replyFrame, id: 9, body: []byte("answer")},
		raftMessage(raftpb.MsgApp, withEntries(
			tlog.Entry{Index: 301, Term: 4, Data: []byte("records")}, tlog.Entry{Index: 302, Term: 5}, tlog.Entry{Index: 303, Term: 5, Config: true, Data: []byte("change")})),
		raftMessage(raftpb.MsgAppResp, func(m *raftpb.Message) { m.Reject, m.RejectHint = new(true), new(uint64(250)) }),
		raftMessage(raftpb.MsgHeartbeat, func(m *raftpb.Message) { m.Context = []byte("12345678") }),
		raftMessage(raftpb.MsgReadIndex, withEntries(tlog.Entry{Data: []byte("12345678")})),
		raftMessage(raftpb.MsgSnap, func(m *raftpb.Message) {
			m.Snapshot = &raftpb.Snapshot{Data: []byte("state"), Metadata: &raftpb.SnapshotMetadata{Index: new(uint64(200)), Term: new(uint64(3))}}
		}),
	}
}

// contents is all of a frame that its receiver uses, by way of neither encoding.
func contents(f frame) []any {
	m := f.message
	if m == nil {
		return []any{f.kind, f.method, f.id, string(f.body)}
	}
	all := []any{f.id, m.GetType(), m.GetTo(), m.GetFrom(), m.GetTerm(), m.GetLogTerm(), m.GetIndex(), m.GetCommit(), m.GetReject(), m.GetRejectHint(), string(m.Context)}
	for _, e := range m.Entries {
		all = append(all, e.GetIndex(), e.GetTerm(), e.GetType(), string(e.Data))
	}
	return append(all, m.GetSnapshot().GetMetadata().GetIndex(), m.GetSnapshot().GetMetadata().GetTerm(), string(m.GetSnapshot().GetData()))
}

func TestFramesArriveAsSentOrNotAtAll(t *testing.T) {
	for _, sent := range goodFrames() {
		encoded := encodeFrame(sent)
		if got, err := readFrame(encoded); err != nil || !slices.Equal(contents(got), contents(sent)) {
			t.Errorf("sent %v, got %v, %v", contents(sent), contents(got), err)
		}
		for size := range len(encoded) {
			if _, err := readFrame(encoded[:size]); err == nil {
				t.Errorf("%v is accepted with %d of its %d bytes", contents(sent), size, len(encoded))
			}
		}
	}
}

func badFrames() map[string][]byte {
	vote := encodeFrame(raftMessage(raftpb.MsgVote, func(*raftpb.Message) {}))[frameHeaderBytes:]
	manyEntries := binary.AppendUvarint(slices.Clone(vote[:len(vote)-1]), 1<<40)
	return map[string][]byte{
		"over the limit":       append(binary.LittleEndian.AppendUint32(nil, MaxFrameBytes+1), encodeFrame(frame{kind: callFrame})[4:]...),
		"unknown frame kind 0": encodeFrame(frame{}),
		"unknown frame kind 5": encodeFrame(frame{kind: replyFrame + 1}),
		"cut short":            encodeFrame(frame{kind: raftFrame, body: manyEntries}),
		"bytes left over":      encodeFrame(frame{kind: raftFrame, body: slices.Concat(vote, []byte{0})}),
		"out of order":         encodeFrame(raftMessage(raftpb.MsgApp, withEntries(tlog.Entry{Index: 302, Term: 5}))),
		"entries out of order": encodeFrame(raftMessage(raftpb.MsgApp, withEntries(tlog.Entry{Index: 301, Term: 6}))),
		"without its context":  encodeFrame(raftMessage(raftpb.MsgReadIndex, withEntries())),
		"does not travel":      encodeFrame(raftMessage(raftpb.MsgProp, withEntries())),
		"another node's name":  encodeFrame(raftMessage(raftpb.MsgVote, func(m *raftpb.Message) { m.From = new(uint64(cluster.NewReplicaID(sender+1, 0))) })),
		"without a term":       encodeFrame(raftMessage(raftpb.MsgVote, func(m *raftpb.Message) { m.Term = nil })),
	}
}

func FuzzFrame(f *testing.F) {
	for _, good := range goodFrames() {
		f.Add(encodeFrame(good))
	}
	for _, bad := range badFrames() {
		f.Add(bad)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if len(encoded) >= frameHeaderBytes && binary.LittleEndian.Uint32(encoded) <= MaxFrameBytes {
			// Most lengths would only make the reader allocate, and then find the input short.
			encoded = append(binary.LittleEndian.AppendUint32(nil, uint32(len(encoded)-frameHeaderBytes)), encoded[4:]...)
		}
		got, err := readFrame(encoded)
		if err != nil {
			if !errors.Is(err, tlog.ErrMalformed) && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("refused without a reason: %v", err)
			}
			return
		}
		if again, err := readFrame(encodeFrame(got)); err != nil || !slices.Equal(contents(again), contents(got)) {
			t.Fatalf("%v is passed on as %v, %v", contents(got), contents(again), err)
		}
	})
}
