package node_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// killAndHarm kills every node, changes each of its files that has a text, and starts them all again.
func killAndHarm(t *testing.T, nodes []*nodetest.Node, text string, harm func(content []byte, at int)) {
	for _, n := range nodes {
		n.Disk.Kill()
	}
	harmed := false
	for _, n := range nodes {
		_ = n.Close() // It fails, as the disk is gone.
		names, err := n.Disk.Mount().List()
		nodetest.Must(t, err)
		for _, name := range names {
			n.Disk.Alter(name, func(content []byte) []byte {
				if at := bytes.Index(content, []byte(text)); at >= 0 {
					harm(content, at)
					harmed = true
				}
				return content
			})
		}
	}
	if !harmed {
		t.Fatalf("no file has %q", text)
	}
	errs := make([]error, len(nodes))
	var starting sync.WaitGroup
	for i, n := range nodes {
		starting.Go(func() { errs[i] = n.Reopen(t.Context()) })
	}
	starting.Wait()
	nodetest.Must(t, errors.Join(errs...))
}

// unreadable returns the numbers of the records that give EIO, and requires the others to be right.
func unreadable(t *testing.T, n *nodetest.Node, log tlog.ID, want []string) (lost []int) {
	t.Helper()
	cursor, err := n.Fetcher.Open(t.Context(), meta.System, log, false)
	nodetest.Must(t, err)
	defer cursor.Close()
	for i, record := range want {
		runs, err := cursor.Read(t.Context(), tlog.AtRecord(uint64(i)))
		if errors.Is(err, errcode.Damaged) && strings.Contains(err.Error(), fmt.Sprintf("records %d to %d ", i, i)) {
			lost = append(lost, i)
			continue
		}
		nodetest.Must(t, err)
		if got := runs[0].Pop(); string(got.Data) != record {
			t.Fatalf("record %d is %.20q", i, got.Data)
		}
	}
	return lost
}

func TestDamageAfterACrashCostsOnlyItsRecords(t *testing.T) {
	const victim = 3
	// frameOf finds the header of the frame whose last bytes are a record, by the length that it gives.
	frameOf := func(content []byte, record, size int) int {
		for at := record - 32; ; at-- {
			if int(content[at+8])|int(content[at+9])<<8 == record+size-at-32 {
				return at
			}
		}
	}
	for name, c := range map[string]struct {
		harm func(content []byte, record, size int)
		lost []int
	}{
		"a bit in a record":        {func(b []byte, at, _ int) { b[at+12] ^= 4 }, []int{victim}},
		"many bytes of a record":   {func(b []byte, at, _ int) { clear(b[at+12 : at+60]) }, []int{victim}},
		"a bit in a record's size": {func(b []byte, at, _ int) { b[at-1] ^= 1 }, nil},
		"a bit in a frame header":  {func(b []byte, at, size int) { b[frameOf(b, at, size)+9] ^= 1 }, nil},
		"a bit in a command":       {func(b []byte, at, size int) { b[frameOf(b, at, size)+44] ^= 2 }, nil},
	} {
		for _, size := range []int{100, 3000} { // Only small writes go through the journal.
			for _, count := range []int{1, 3} {
				t.Run(fmt.Sprintf("%s of %d bytes on %d", name, size, count), func(t *testing.T) {
					nodetest.Run(t, count, func(t *testing.T, nodes []*nodetest.Node) {
						n := nodes[0]
						log := n.Create("log")
						var records []string
						for i := range 7 {
							records = append(records, fmt.Sprintf("record %d %s", i, strings.Repeat("x", size))[:size])
							n.Append(log, records[i])
							time.Sleep(60 * time.Millisecond) // A deferred follower gets each record by itself.
						}
						killAndHarm(t, nodes, records[victim], func(b []byte, at int) { c.harm(b, at, size) })
						n.Append(log, "after")
						if lost := unreadable(t, n, log, append(records, "after")); !slices.Equal(lost, c.lost) {
							t.Errorf("records %v are lost, and %v should be", lost, c.lost)
						}
						nodetest.Must(t, n.Remove("log"))
					})
				})
			}
		}
	}
}

func TestARemnantIsNotAppliedWhileAVoterMayHaveTheEntry(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n := nodes[0]
		log := n.Create("log")
		records := []string{"first", "the record that is damaged", "third", "the other one that is damaged", "fifth", "sixth"}
		for _, record := range records {
			n.Append(log, record)
			time.Sleep(60 * time.Millisecond)
		}
		for _, n := range nodes {
			n.Kill()
		}
		harm := func(n *nodetest.Node, record string) {
			names, err := n.Disk.Mount().List()
			nodetest.Must(t, err)
			for _, name := range names {
				n.Disk.Alter(name, func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(record), make([]byte, len(record))) })
			}
		}
		for _, n := range nodes {
			harm(n, records[1])
		}
		harm(n, records[3])
		// A flush may have saved a state from after the damage.
		nodetest.Must(t, n.Disk.Mount().Commit([]disk.Row{{Key: []byte{'a', 0, 0, 0, 0, 0, 0, 0, byte(log)}}}))
		alone, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		_ = n.Reopen(alone) // It has no quorum.
		goesOn := func() bool {
			g, err := n.Host.Group(log)
			time.Sleep(time.Second)
			return err == nil && g.Err() == nil
		}
		for range 30 {
			if goesOn() {
				t.Fatal("the replica has gone on without asking the others")
			}
		}
		nodetest.Must(t, nodes[1].Reopen(t.Context()))
		nodetest.Must(t, nodes[2].Reopen(t.Context()))
		nodetest.Eventually(t, "the replica goes on", goesOn)
		if n.Host.Repairs() == 0 {
			t.Error("it has gone past the entry that the others have")
		}
		if lost := unreadable(t, n, log, records); !slices.Equal(lost, []int{1}) {
			t.Errorf("records %v are lost", lost)
		}
	})
}

func TestADamagedCheckpointCostsNoRecord(t *testing.T) {
	const text = "kept in the state"
	for name, harm := range map[string]func([]byte, int){
		"one bit":    func(b []byte, at int) { b[at] ^= 1 },
		"many bytes": func(b []byte, at int) { clear(b[at : at+len(text)]) },
	} {
		t.Run(name, func(t *testing.T) {
			nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
				log := n.Create("log")
				nodetest.Must(t, n.Attrs.ChangeXattr(t.Context(), meta.System, log, meta.XattrChange{Name: "user.note", Value: text}))
				records := []string{strings.Repeat("a", 600<<10), strings.Repeat("b", 600<<10), "c", "d"}
				n.Append(log, records...)
				segments := n.Store.Log(log).SegmentNames()
				nodetest.Must(t, n.Store.Log(log).Flush())
				n.Disk.Kill()
				n.Disk.Alter(segments[1], func(content []byte) []byte {
					harm(content, bytes.Index(content, []byte(text)))
					return content
				})
				// Without the saved state, the checkpoint is needed.
				key := append([]byte{'a', 0, 0, 0, 0, 0, 0, 0}, byte(log))
				nodetest.Must(t, n.Disk.Mount().Commit([]disk.Row{{Key: key}}))
				nodetest.Must(t, n.Reopen(t.Context()))
				n.Append(log, "after")
				n.WantRecords(log, append(records, "after")...)
				if !strings.Contains(fmt.Sprintf("%s", n.State(log).Attrs.Xattrs), text) {
					t.Errorf("the attributes are %+v", n.State(log).Attrs)
				}
			})
		})
	}
}

func TestALoneNodeStartsDespiteAFlippedBitInItsCatalogue(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		n.Create("an unusual name", "one")
		n.Create("other", "two")
		nodetest.Must(t, n.Store.Log(0).Flush())
		nodetest.Must(t, n.Close())
		nodetest.Must(t, n.Disk.Mount().Commit([]disk.Row{{Key: []byte{'a', 0, 0, 0, 0, 0, 0, 0, 0}}}))
		killAndHarm(t, []*nodetest.Node{n}, "an unusual name", func(b []byte, at int) { b[at] ^= 2 })
		n.WantRecords(n.Lookup("an unusual name"), "one")
	})
}
