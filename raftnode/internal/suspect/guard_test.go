package suspect

import (
	"slices"
	"testing"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/tlog"
)

func TestEnoughTails(t *testing.T) {
	intact, torn, damaged := Tail{}, Tail{State: tlog.Torn}, Tail{State: tlog.Damaged}
	leader := Tail{Leading: true}
	tornLater := Tail{State: tlog.Torn, Hard: tlog.HardState{Term: 2}}
	for _, c := range []struct {
		name   string
		mine   Tail
		others []Tail
		voters int
		want   bool
	}{
		{"the members are unknown", torn, []Tail{intact, intact}, 0, false},
		{"a lone voter is torn", torn, nil, 1, true},
		{"a lone voter is damaged", damaged, nil, 1, false},
		{"the other of two is intact", damaged, []Tail{intact}, 2, true},
		{"both of two are damaged", damaged, []Tail{damaged}, 2, false},
		{"nobody answers", torn, nil, 3, false},
		{"one follower of three answers", torn, []Tail{intact}, 3, false},
		{"the leader answers a torn replica", torn, []Tail{leader}, 3, true},
		{"a leader of an earlier term answers", tornLater, []Tail{leader}, 3, false},
		{"only the leader of five answers", torn, []Tail{leader}, 5, false},
		{"the leader and another of five answer", torn, []Tail{leader, intact}, 5, true},
		{"another of five has left the leader's term", torn, []Tail{leader, tornLater}, 5, false},
		{"the leader answers a damaged replica", damaged, []Tail{leader}, 3, false},
		{"both others are intact", damaged, []Tail{intact, intact}, 3, true},
		{"all three are torn", torn, []Tail{torn, torn}, 3, true},
		{"a minority is damaged and all answer", torn, []Tail{damaged, intact}, 3, true},
		{"a majority is damaged", damaged, []Tail{damaged, intact}, 3, false},
		{"two of five answer", damaged, []Tail{intact, intact}, 5, false},
		{"three of five answer", damaged, []Tail{intact, intact, intact}, 5, true},
		{"three of five answer and one is damaged", damaged, []Tail{intact, intact, damaged}, 5, false},
		{"three of five are damaged", damaged, []Tail{intact, intact, damaged, damaged}, 5, false},
	} {
		if got := enoughTails(c.mine, c.others, c.voters); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}

type tailState struct {
	state tlog.TailState
	reach tlog.Reach
}

func (l *tailState) Reach() (tlog.Reach, bool) { return l.reach, l.reach.Index != 0 }

func (l *tailState) Tail() tlog.TailState { return l.state }
func (l *tailState) TrustTail()           { l.state = tlog.Intact }

func TestWhoIsTrustedWithoutAsking(t *testing.T) {
	for _, c := range []struct {
		state  tlog.TailState
		voters []cluster.ReplicaID
		want   bool
	}{
		{tlog.Intact, []cluster.ReplicaID{1, 2, 3}, true},
		{tlog.Torn, []cluster.ReplicaID{1, 2, 3}, false},
		{tlog.Torn, []cluster.ReplicaID{1}, true},
		{tlog.Torn, []cluster.ReplicaID{2}, false},
		{tlog.Damaged, []cluster.ReplicaID{1}, false},
	} {
		g := NewGuard(&tailState{state: c.state}, 1)
		if got := g.Trusted(c.voters); got != c.want || g.TakeComparison() == c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestASuspectReplicaVotesOnlyForALogThatReachesTheFloor(t *testing.T) {
	voters := []cluster.ReplicaID{1, 2, 3}
	log := &tailState{state: tlog.Damaged}
	g := NewGuard(log, 1)
	floor := entry.ID{Term: 3, Index: 20}
	if g.MayVoteFor(entry.ID{Term: 9, Index: 99}, voters) {
		t.Error("it votes before it knows the floor")
	}
	mine := Tail{State: tlog.Damaged, Last: entry.ID{Term: 3, Index: 10}}
	others := []Tail{{Last: floor}, {Last: entry.ID{Term: 2, Index: 30}, Hard: tlog.HardState{Term: 5}}}
	var raised []uint64
	for range 2 {
		g.Compare(mine, others, 3, func(past uint64) { raised = append(raised, past) })
	}
	if !slices.Equal(raised, []uint64{5}) {
		t.Errorf("the term was raised past %v", raised)
	}
	for candidate, want := range map[entry.ID]bool{mine.Last: false, {Term: 2, Index: 30}: false, {Term: 3, Index: 19}: false, floor: true, {Term: 4, Index: 11}: true} {
		if got := g.MayVoteFor(candidate, voters); got != want {
			t.Errorf("a candidate that ends at %v: got %v", candidate, got)
		}
	}
	g.Resolve(entry.ID{Term: 3, Index: 19})
	if log.state == tlog.Intact {
		t.Error("the tail is trusted below the floor")
	}
	g.Resolve(floor)
	if log.state != tlog.Intact {
		t.Error("the tail is still suspect at the floor")
	}
}

func TestTheWriteThatWasCutIsAFloorWhenAVoterIsGone(t *testing.T) {
	voters := []cluster.ReplicaID{1, 2, 3}
	mine := Tail{State: tlog.Torn, Last: entry.ID{Term: 3, Index: 10}, Hard: tlog.HardState{Term: 3}}
	survivor := Tail{Last: entry.ID{Term: 3, Index: 11}}
	var raised uint64
	raise := func(past uint64) { raised = past }
	if NewGuard(&tailState{state: tlog.Torn}, 1).Compare(mine, []Tail{survivor}, 3, raise) {
		t.Error("there is a floor, though nothing shows how far the write went")
	}
	log := &tailState{tlog.Torn, tlog.Reach{Term: 3, Index: 12}}
	g := NewGuard(log, 1)
	if g.Compare(mine, nil, 3, raise) || !g.Compare(mine, []Tail{survivor}, 3, raise) || raised < unheardTerms {
		t.Errorf("the floor is %v, and the term was raised past %d", g.floor, raised)
	}
	if g.MayVoteFor(survivor.Last, voters) || !g.MayVoteFor(entry.ID{Term: 3, Index: 12}, voters) {
		t.Errorf("the floor is %v", g.floor)
	}
	// The voter comes back, and shows that the write was never committed.
	g.Compare(mine, []Tail{survivor, survivor}, 3, raise)
	if !g.MayVoteFor(survivor.Last, voters) {
		t.Errorf("with all tails the floor is %v", g.floor)
	}
}
