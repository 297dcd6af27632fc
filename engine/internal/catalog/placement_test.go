package catalog

import (
	"errors"
	"slices"
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
)

func TestNewLogsArePlacedOnTheLeastLoadedMajority(t *testing.T) {
	type nodes = []raftnode.NodeID
	c := New(nil, func() {})
	var members []Member
	for id := range raftnode.NodeID(5) {
		members = append(members, Member{ID: id + 1, State: Active})
	}
	members = append(members, Member{ID: 6, State: Draining})
	if err := c.Restore(Genesis(members, meta.Attrs{})); err != nil {
		t.Fatal(err)
	}
	for i, step := range []struct{ live, away, want nodes }{
		{nodes{2, 1, 3, 4, 5}, nil, nodes{2, 1, 3}},
		{nodes{2, 1, 3, 4, 5}, nil, nodes{4, 5, 2}},
		{nodes{1, 3}, nodes{2}, nodes{1, 3, 2}},
		{nodes{6, 4, 5, 3}, nil, nodes{4, 5, 3}},
		{nodes{6, 4, 5}, nil, nodes{4, 5, 6}},
		{nodes{1}, nil, nodes{1}},
		{nodes{1}, nodes{2, 3}, nil},
		{nil, nil, nil},
	} {
		id, err := c.create(meta.Caller{}, &Creation{Parent: meta.Root, Name: string(rune('a' + i)), Kind: meta.Log, Nodes: Candidates{step.live, step.away}}, 0)
		var got nodes
		if entry, _ := c.Get(id); entry != nil {
			for _, replica := range entry.Founders {
				got = append(got, replica.Node())
			}
		}
		if !slices.Equal(got, step.want) || errors.Is(err, errcode.NoSpace) != (step.want == nil) {
			t.Errorf("live %v, away %v: placed on %v, %v; want %v", step.live, step.away, got, err, step.want)
		}
	}
}
