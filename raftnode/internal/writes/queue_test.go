package writes

import (
	"slices"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/tlog"
)

type storedState struct{ hard tlog.HardState }

func (s *storedState) HardState() tlog.HardState { return s.hard }
func (s *storedState) SetCommit(index uint64)    { s.hard.Commit = index }

// write returns a write of one-byte entries, whose response has name as its index.
func write(name, term uint64, indexes ...uint64) *raftpb.Message {
	m := &raftpb.Message{Responses: []*raftpb.Message{{Index: &name}}}
	for _, index := range indexes {
		m.Entries = append(m.Entries, entry.ToRaft(&tlog.Entry{Index: index, Term: term, Data: []byte{1}}))
	}
	return m
}

func TestResponsesKeepTheirOrderAndACommitNeedsNoSync(t *testing.T) {
	var responded []uint64
	var gauge Gauge
	log := &storedState{}
	q := NewQueue(log, &gauge, func(responses []*raftpb.Message) { responded = append(responded, responses[0].GetIndex()) })
	q.Add(write(1, 1))
	q.Add(write(2, 1, 5, 6))
	batch := q.Take()
	commit := write(3, 1)
	commit.Term, commit.Commit = new(uint64(0)), new(uint64(5))
	q.Add(commit)
	if !slices.Equal(responded, []uint64{1}) || q.Take() != nil || gauge.Bytes() != 2 {
		t.Fatalf("during a write: responded to %v, with %d bytes waiting", responded, gauge.Bytes())
	}
	gauge.Release(batch)
	q.Done(batch)
	if !slices.Equal(responded, []uint64{1, 2, 3}) || !q.Idle() || log.hard.Commit != 5 || gauge.Bytes() != 0 {
		t.Errorf("after it: responded to %v, with %d bytes waiting and %v stored", responded, gauge.Bytes(), log.hard)
	}
}

func TestLaterEntriesOfABatchReplaceEarlierOnes(t *testing.T) {
	_, entries := Batch{write(1, 1, 5, 6, 7), write(2, 2, 6)}.combine(tlog.HardState{})
	if len(entries) != 2 || entries[0].Term != 1 || entries[1].Term != 2 || entries[1].Index != 6 {
		t.Errorf("got %v", entries)
	}
}
