package proposal

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/tlogfs/tlogfs/raftnode/internal/callback"
)

// leader appends each proposal as it is, except "no", and begins a segment every four bytes.
type leader struct{ answeredAt []uint64 }

func (l *leader) Answer(_ callback.Func, _ any, index uint64) {
	l.answeredAt = append(l.answeredAt, index)
}
func (l *leader) SegmentBytes() int64 { return 4 }
func (l *leader) Checkpoint() []byte  { return []byte("checkpoint") }

func (l *leader) Decide(p Proposal) ([]byte, any) {
	if string(p.Payload) == "no" {
		return nil, "refused"
	}
	return p.Payload, nil
}

// decide returns the payloads that a log which ends at last is given.
func decide(q *Queue, l *leader, last, applied uint64) (payloads []string) {
	entries := q.Decide(l, last, applied)
	for i, e := range entries {
		e.Index = new(last + 1 + uint64(i))
	}
	q.Fill(entries)
	for _, e := range entries {
		payloads = append(payloads, string(e.Data))
	}
	return payloads
}

func TestACheckpointWaitsForAllBeforeItAndEachProposalIsAnsweredOnce(t *testing.T) {
	var callbacks callback.Queue
	var answers []string
	l, q := &leader{}, NewQueue(&callbacks)
	for _, payload := range []string{"aa", "no", "bb", "cccc", "dd"} {
		q.Add(Proposal{Payload: []byte(payload), Done: func(_ any, err error) { answers = append(answers, fmt.Sprint(payload, " ", err)) }})
	}
	if got := decide(q, l, 10, 10); !slices.Equal(got, []string{"aa", "bb"}) || !slices.Equal(l.answeredAt, []uint64{11}) {
		t.Fatalf("appended %q, and the refusal rests on %v", got, l.answeredAt)
	}
	q.Applied(11, nil)
	if got := decide(q, l, 12, 11); got != nil {
		t.Fatalf("appended %q before the segment's last entry was applied", got)
	}
	q.Applied(12, nil)
	if got := decide(q, l, 12, 12); !slices.Equal(got, []string{"checkpoint", "cccc"}) {
		t.Fatalf("appended %q", got)
	}
	q.FailAppended()
	q.FailUndecided(errors.New("stopped"))
	callbacks.Run()
	if want := []string{"aa <nil>", "bb <nil>", "cccc no answer came", "dd stopped"}; !slices.Equal(answers, want) {
		t.Errorf("got %q", answers)
	}
}
