package node_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/offline"
	"github.com/tlogfs/tlogfs/engine/internal/reader"
	"github.com/tlogfs/tlogfs/engine/internal/scrub"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

var (
	wholeMatrix = flag.Bool("matrix", false, "run every cell of the damage matrix, and not one in eight")
	matrixSeed  = flag.Uint64("matrix-seed", 1, "chooses the cells that run without -matrix")
)

func smallSegments(c *node.Config) { c.SegmentBytes = 16 << 10 }

// image is the content of each file of a data directory, by its path there.
type image map[string][]byte

func imageOf(t *testing.T, dir string) image {
	t.Helper()
	files := image{}
	nodetest.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[path], err = os.ReadFile(filepath.Join(dir, path))
		}
		return err
	}))
	return files
}

// newDir returns a directory that is in memory, if that allows O_DIRECT, because every start syncs its file system.
func newDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "tlogfs-matrix")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	probe, err := os.OpenFile(filepath.Join(dir, "probe"), os.O_WRONLY|os.O_CREATE|unix.O_DIRECT, 0o600)
	if err != nil {
		return t.TempDir()
	}
	nodetest.Must(t, errors.Join(probe.Close(), os.Remove(probe.Name())))
	return dir
}

// restore makes a data directory. It writes the stamp last, as a node does.
func (files image) restore(t *testing.T) string {
	t.Helper()
	dir := newDir(t)
	nodetest.Must(t, os.Mkdir(filepath.Join(dir, "logs"), 0o700))
	for _, path := range append(slices.Collect(maps.Keys(files)), "logs/stamp") {
		nodetest.Must(t, os.WriteFile(filepath.Join(dir, path), files[path], 0o600))
	}
	return dir
}

// life is a cluster's data directories at some moments, and all that it had acknowledged at the last two.
type life struct {
	earlierRun, earlier, killed, stopped []image
	records                              map[string][]string
}

// live runs a cluster twice. The second run ends with writes that only the journal has, and one that only a segment has.
func live(t *testing.T, count int, text string) *life {
	l := &life{records: map[string][]string{}}
	dirs := make([]string, count)
	for i := range dirs {
		dirs[i] = newDir(t)
	}
	images := func() (all []image) {
		synctest.Wait()
		for _, dir := range dirs {
			all = append(all, imageOf(t, dir))
		}
		return all
	}
	var nodes []*nodetest.Node
	start := func() {
		var err error
		nodes, err = nodetest.StartIn(t, dirs, smallSegments)
		nodetest.Must(t, err)
	}
	stop := func() {
		for _, n := range nodes {
			nodetest.Must(t, n.Close())
		}
	}
	write := func(name string, count, bytes int) {
		if l.records[name] == nil {
			nodes[0].Create(name)
		}
		for range count {
			record := fmt.Sprintf("%s %s %0*d\n", text, name, bytes, len(l.records[name]))
			nodes[0].Append(nodes[0].Lookup(name), record)
			l.records[name] = append(l.records[name], record)
			time.Sleep(time.Millisecond)
		}
	}
	const flushed = 3 * time.Second

	start()
	write("long", 20, 1000)
	write("short", 2, 10)
	time.Sleep(flushed)
	stop()
	l.earlierRun = images()
	start()
	write("short", 2, 10)
	time.Sleep(flushed)
	l.earlier = images()
	write("long", 20, 1000)
	write("short", 2, 10)
	write("late", 2, 10)
	time.Sleep(flushed)
	write("long", 1, 3000)
	write("short", 2, 10)
	l.killed = images()
	stop()
	l.stopped = images()
	return l
}

// TestDamageMatrix damages each file of a stopped node in each way. A member must end whole. A lone node must be
// whole, or refuse to start until recover has said what it lost.
func TestDamageMatrix(t *testing.T) {
	var lone, otherLone, cluster *life
	synctest.Test(t, func(t *testing.T) {
		lone, otherLone, cluster = live(t, 1, "ours"), live(t, 1, "else"), live(t, 3, "ours")
	})
	if t.Failed() {
		return
	}
	dice := rand.New(rand.NewPCG(*matrixSeed, 0))
	for _, l := range []*life{lone, cluster} {
		for i, images := range [][]image{l.stopped, l.killed} {
			stop := []string{"stopped", "killed"}[i]
			other := [][]image{otherLone.stopped, otherLone.killed}[i][0]
			if len(images) > 1 {
				other = images[1]
			}
			for _, path := range slices.Sorted(maps.Keys(images[0])) {
				content := images[0][path]
				damages := map[string][]byte{
					"deleted": nil, "emptied": {}, "cut": content[:len(bytes.TrimRight(content, "\x00"))/2], "zeroed": make([]byte, len(content)),
					"older": l.earlier[0][path], "of an earlier run": l.earlierRun[0][path], "another node's": other[path],
				}
				for _, damage := range slices.Sorted(maps.Keys(damages)) {
					// A file that had no older copy would only be deleted again.
					if dice.IntN(8) > 0 && !*wholeMatrix || damages[damage] == nil && damage != "deleted" {
						continue
					}
					t.Run(fmt.Sprintf("%d/%s/%s/%s", len(images), stop, filepath.Base(path), damage), func(t *testing.T) {
						synctest.Test(t, func(t *testing.T) { l.checkCell(t, images, path, damages[damage]) })
					})
				}
			}
		}
	}
}

func (l *life) checkCell(t *testing.T, images []image, path string, content []byte) {
	time.Sleep(time.Hour) // The images were made at the start of another virtual time.
	var dirs []string
	for _, files := range images {
		dirs = append(dirs, files.restore(t))
	}
	if content == nil {
		nodetest.Must(t, os.Remove(filepath.Join(dirs[0], path)))
	} else {
		nodetest.Must(t, os.WriteFile(filepath.Join(dirs[0], path), content, 0o600))
	}
	before := imageOf(t, dirs[0])
	nodes, err := nodetest.StartIn(t, dirs, smallSegments)
	if err != nil && len(dirs) == 1 {
		l.checkRefusal(t, dirs[0], before, err)
	} else {
		nodetest.Must(t, err)
		l.checkWhole(t, nodes)
	}
	kept := map[string]bool{}
	for path := range imageOf(t, dirs[0]) {
		kept[filepath.Base(path)] = true
	}
	for path := range before {
		if strings.HasSuffix(path, ".tlog") && !kept[filepath.Base(path)] {
			t.Errorf("%s has been deleted", path)
		}
	}
}

func (l *life) checkWhole(t *testing.T, nodes []*nodetest.Node) {
	victim := nodes[0]
	for name, records := range l.records {
		log := victim.Lookup(name)
		// Nothing has read the log yet, so the node has found the damage by itself.
		nodetest.Eventually(t, "the node's own replica of "+name+" is whole", func() bool {
			replica := victim.Store.Log(log)
			if replica == nil {
				return false
			}
			_, end := replica.Bounds()
			never := func(*tlog.DamageError) bool { return false }
			return end.Record == uint64(len(records)) && len(scrub.Verify(replica, never, func(int) bool { return true })) == 0
		})
		victim.Append(log, "more")
		for _, n := range nodes {
			n.WantRecords(log, append(slices.Clone(records), "more")...)
		}
	}
	t.Logf("whole, as member %d", victim.Identity.Node)
	for _, n := range nodes {
		nodetest.Must(t, n.Close())
	}
}

func (l *life) checkRefusal(t *testing.T, dir string, before image, refusal error) {
	t.Log("refused: ", refusal)
	loss, lost := errors.AsType[*tlog.LossError](refusal)
	if !lost || strings.Contains(refusal.Error(), "\n") || !strings.Contains(refusal.Error(), "tlogfs recover") {
		t.Fatal("that is not one line with the loss and the way out")
	}
	if report, err := offline.Verify(t.Context(), dir); !strings.Contains(fmt.Sprint(report.Findings, err), loss.Reason) {
		t.Errorf("verify gives %v, %v", report.Findings, err)
	}
	after := imageOf(t, dir)
	for path, content := range before {
		// An empty state.db is made into an empty table.
		if !bytes.Equal(after[path], content) && len(content) > 0 {
			t.Errorf("%s has been changed", path)
		}
	}

	findings, err := offline.Recover(t.Context(), dir, nil, true)
	nodetest.Must(t, err)
	t.Log("recovered: ", findings)
	nodes, err := nodetest.StartIn(t, []string{dir}, smallSegments)
	nodetest.Must(t, err)
	for name, records := range l.records {
		got, err := readAll(t, nodes[0], name)
		named := slices.ContainsFunc(findings, func(f meta.Finding) bool { return strings.HasSuffix(f.Path, name) })
		switch {
		case len(got) > len(records) || !slices.Equal(got, records[:len(got)]):
			t.Errorf("%s has other records than were written: %.60q", name, got)
		case errors.Is(err, errcode.NotFound):
			named = len(findings) > 0 // Where the name itself is lost, recover cannot give it.
		case err != nil && !errors.Is(err, errcode.Damaged):
			t.Errorf("reading %s: %v", name, err)
		}
		if len(got) < len(records) && !named {
			t.Errorf("%s has %d of %d records, and recover did not say so", name, len(got), len(records))
		}
	}
	nodes[0].WantRecords(nodes[0].Create("new", "record"), "record")
	nodetest.Must(t, nodes[0].Close())
}

func readAll(t *testing.T, n *nodetest.Node, name string) (records []string, err error) {
	entry, err := n.Tree.Lookup(t.Context(), meta.System, meta.Root, name)
	if err != nil {
		return nil, err
	}
	cursor, err := n.Fetcher.Open(t.Context(), meta.System, entry.ID, false)
	if err != nil {
		return nil, err
	}
	r, err := reader.New(t.Context(), cursor, view.View{}, n.Host.Now)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	for {
		record, err := r.Next(t.Context())
		if errors.Is(err, io.EOF) {
			return records, nil
		}
		if err != nil {
			return records, err
		}
		records = append(records, string(record.Data))
	}
}
