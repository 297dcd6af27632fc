package deferral

import (
	"slices"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/tlog"
)

type network struct {
	sent   []*raftpb.Message
	slowAt [4]int64
}

func (n *network) Send(_ tlog.ID, m *raftpb.Message) { n.sent = append(n.sent, m) }
func (n *network) NoteSlow(node cluster.NodeID)      { n.slowAt[node] = slices.Max(n.slowAt[:]) + 1 }
func (n *network) SlowAt(node cluster.NodeID) int64  { return n.slowAt[node] }

var second, third = cluster.NewReplicaID(2, 0), cluster.NewReplicaID(3, 0)

func appendTo(to cluster.ReplicaID, after uint64, size int) *raftpb.Message {
	return &raftpb.Message{To: new(uint64(to)), Index: &after, Entries: []*raftpb.Entry{{Data: make([]byte, size)}}}
}

func TestWhoIsDeferred(t *testing.T) {
	f := New(1, &network{})
	for _, step := range []struct {
		name       string
		candidates []Candidate
		want       []cluster.ReplicaID
	}{
		{"a majority needs one of two", []Candidate{{second, 5}, {third, 5}}, []cluster.ReplicaID{third}},
		{"the deferred follower is behind", []Candidate{{second, 9}, {third, 6}}, []cluster.ReplicaID{third}},
		{"it overtakes the prompt one", []Candidate{{second, 9}, {third, 10}}, []cluster.ReplicaID{second}},
		{"only one is healthy", []Candidate{{second, 10}}, nil},
	} {
		f.Choose(step.candidates, 3)
		if !slices.Equal(f.deferred, step.want) {
			t.Errorf("%s: deferred %x", step.name, f.deferred)
		}
	}
}

func TestWhatReleasesHeldAppends(t *testing.T) {
	for name, release := range map[string]func(*Followers){
		"the timer":       (*Followers).TimerExpired,
		"a reset":         (*Followers).Reset,
		"an older append": func(f *Followers) { f.Hold(appendTo(third, 2, 1), 5) },
		"their size": func(f *Followers) {
			f.Hold(appendTo(third, 7, holdBytes), 5)
			f.FlushIfLarge()
		},
	} {
		n := &network{}
		f := New(1, n)
		f.Choose([]Candidate{{second, 5}, {third, 5}}, 3)
		f.Hold(appendTo(third, 5, 1), 5)
		f.Hold(appendTo(third, 6, 1), 5)
		f.FlushIfLarge()
		if len(n.sent) > 0 || !f.TakeTimer() || f.TakeTimer() {
			t.Fatalf("two small appends are not held under one timer: sent %v", n.sent)
		}
		release(f)
		if len(n.sent) == 0 || len(n.sent[0].Entries) != 2 {
			t.Errorf("%s: sent %d messages", name, len(n.sent))
		}
	}
}
