package identity

import (
	"reflect"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/internal/mesh"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

func TestFlagsMustFitTheDataDirectory(t *testing.T) {
	peers := map[string]string{"a": "a:1", "b": "b:1"}
	var empty Identity
	alone := Identity{Identity: mesh.Identity{Name: "a", Cluster: "c"}}
	founder := Identity{Identity: mesh.Identity{Name: "a", Cluster: "c", Peers: mesh.PeerList(peers)}, Address: "a:1", Clustered: true}
	networked := func(name, address string, peers map[string]string, join string) Flags {
		return Flags{Name: name, Address: address, Peers: peers, Join: join, HasNetwork: true}
	}
	for _, c := range []struct {
		name    string
		stored  Identity
		flags   Flags
		refusal string
	}{
		{"a new node alone", empty, Flags{}, ""},
		{"a new founder", empty, networked("a", "a:1", peers, ""), ""},
		{"a new joiner", empty, networked("c", "c:1", nil, "a:1"), ""},
		{"peers with no network", empty, Flags{Name: "a", Peers: peers}, "certificates"},
		{"a network with no name", empty, networked("", "a:1", nil, ""), "needs a name"},
		{"both founding and joining", empty, networked("a", "a:1", peers, "b:1"), "not both"},
		{"a founder that is not listed", empty, networked("c", "c:1", peers, ""), "does not name this node"},
		{"a lone node takes a new name and a network", alone, networked("z", "z:1", nil, ""), ""},
		{"a lone node is given peers", alone, networked("a", "a:1", peers, ""), "without --peers"},
		{"a lone node joins", alone, networked("a", "a:1", nil, "b:1"), "a cluster of its own"},
		{"a founder restarts", founder, networked("a", "a:1", peers, ""), ""},
		{"a member restarts with no peer list", founder, networked("a", "a:1", nil, ""), ""},
		{"a member restarts with a node to join", founder, networked("a", "a:1", nil, "b:1"), ""},
		{"a member has no network", founder, Flags{}, "a member of a cluster"},
		{"a member has another's name", founder, networked("b", "b:1", peers, ""), "node a, not b"},
		{"a member has other peers", founder, networked("a", "a:1", map[string]string{"a": "a:1"}, ""), "peer list has changed"},
		{"a member has moved", founder, networked("a", "a:2", nil, ""), "at a:1, not at a:2"},
	} {
		next, err := c.stored.NextRun(c.flags)
		switch {
		case (err != nil) != (c.refusal != ""), err != nil && !strings.Contains(err.Error(), c.refusal):
			t.Errorf("%s: got %v, want %q", c.name, err, c.refusal)
		case err == nil && (next.Name == "" || c.stored.Cluster != "" && next.Peers != c.stored.Peers):
			t.Errorf("%s: the next run is %+v", c.name, next)
		}
	}
}

func TestANodeKeepsItsDiskAndNameAndCountsItsRuns(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	disk := crashable.New(1 << 30)
	run := func(flags Flags) (last, next Identity) {
		store, err := tlog.Open(disk.Mount(), tlog.Options{JournalBytes: 64 << 10})
		must(err)
		last, err = Load(store)
		must(err)
		next, err = last.NextRun(flags)
		must(err)
		if next.StoppedOnPurpose {
			t.Error("a run that has just begun would pass for a clean stop if it crashed")
		}
		next.StoppedOnPurpose = true
		must(next.Save(store))
		must(store.Close())
		return last, next
	}
	_, first := run(Flags{Name: "a"})
	loaded, second := run(Flags{})
	if !reflect.DeepEqual(loaded, first) || second.Name != "a" || second.Disk == "" || second.Disk != first.Disk || second.Boot != first.Boot+1 {
		t.Errorf("saved %+v, loaded %+v, and ran as %+v", first, loaded, second)
	}
}
