package catalog

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

var oneNode = Candidates{Live: []raftnode.NodeID{1}}

// filled returns a catalogue with the log "log" and the directory "dir", and then as many symlinks as it takes.
func filled(t *testing.T, target string) *Catalog {
	t.Helper()
	c := New(nil, func() {})
	err := c.Restore(Genesis([]Member{{ID: 1, State: Active}}, meta.Attrs{}))
	for _, creation := range []Creation{{Parent: meta.Root, Name: "log", Kind: meta.Log, Nodes: oneNode}, {Parent: meta.Root, Name: "dir", Kind: meta.Directory}} {
		_, failure := c.apply(&Op{Create: &creation}, 0)
		err = errors.Join(err, failure)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, target := range []string{target, "x"} {
		for err = nil; err == nil && c.Count() <= MaxNames; {
			_, err = c.apply(&Op{Create: &Creation{Parent: meta.Root, Name: strconv.Itoa(c.Count()), Kind: meta.Symlink, Target: target}}, 0)
		}
	}
	if !errors.Is(err, errcode.TooMany) {
		t.Fatalf("after %d names: %v", c.Count(), err)
	}
	return c
}

func TestAFullCatalogueRefusesOnlyWhatWouldPassItsLimit(t *testing.T) {
	byCount, byBytes := filled(t, "x"), filled(t, strings.Repeat("x", MaxTargetBytes))
	if size := len(byBytes.Snapshot()); byCount.Count() != MaxNames || size > maxBytes || size < maxBytes*9/10 {
		t.Fatalf("the limits are %d names and %d bytes", byCount.Count(), size)
	}
	long := strings.Repeat("n", meta.MaxNameBytes)
	log, dir := Seen{Parent: meta.Root, Name: "log", ID: 2}, Seen{Parent: meta.Root, Name: "dir", ID: 3}
	change := func(change meta.Change) Op { return Op{Change: &AttrChange{dir.ID, change}} }
	for _, step := range []struct {
		what             string
		op               Op
		byCount, byBytes error
	}{
		{"rotate", Op{Rotate: &Rotation{Log: log, NewName: "log.1", Nodes: oneNode}}, errcode.TooMany, errcode.TooMany},
		{"lengthen a name", Op{Rename: &Renaming{log, Seen{Parent: meta.Root, Name: long}}}, nil, errcode.TooMany},
		{"add an attribute", change(meta.Change{Xattr: &meta.XattrChange{Name: "user.a", Value: long}}), nil, errcode.TooMany},
		{"add a setting", change(meta.Change{Setting: &meta.XattrChange{Name: "archive-on-close", Value: long}}), nil, errcode.TooMany},
		{"chmod", change(meta.Change{Mode: new(uint32(0o700))}), nil, nil},
		{"remove", Op{Remove: &Removal{Seen: dir}}, nil, nil},
		{"make it again", Op{Create: &Creation{Parent: meta.Root, Name: "dir", Kind: meta.Directory}}, nil, nil},
	} {
		for c, want := range map[*Catalog]error{byCount: step.byCount, byBytes: step.byBytes} {
			if _, err := c.apply(&step.op, 0); !errors.Is(err, want) {
				t.Errorf("%s among %d names: got %v, want %v", step.what, c.Count(), err, want)
			}
		}
	}
}

func TestTheLargestCatalogueFitsInAFrame(t *testing.T) {
	most := meta.Limit{Set: true, Value: math.MaxInt64}
	replicas := slices.Repeat([]raftnode.ReplicaID{math.MaxUint64}, 6)
	e := Entry{
		ID: math.MaxUint32, Parent: math.MaxUint32, Lineage: math.MaxUint32, Kind: meta.Log, Start: tlog.Position{Record: 1 << 61, Offset: 1 << 61},
		Founders: replicas[:5], Placement: Placement{Want: 5, Replicas: replicas[:5]},
		Attrs: meta.Attrs{
			Mode: 0o777, UID: math.MaxUint32, GID: math.MaxUint32, Atime: math.MaxInt64, Mtime: math.MaxInt64, Ctime: math.MaxInt64,
			Settings: meta.Settings{Replicas: 5, Repair: true, Pipelined: true, Lines: true, Protect: true, RetainBytes: most, RetainRecords: most, RetainAge: most, RetainMaxBytes: most},
		},
	}
	count := min(MaxNames, maxBytes/e.bytes())
	e.Placement = Placement{Version: 1000, Converged: 999, Want: 5, Replicas: replicas, Retiring: replicas[:1]} // every log is leaving a node
	if size := count * len(codec.Marshal(&e)); size > raftnode.MaxFrameBytes {
		t.Errorf("%d logs take %d bytes", count, size)
	}
}
