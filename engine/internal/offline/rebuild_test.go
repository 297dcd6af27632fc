package offline_test

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/offline"
	"github.com/tlogfs/tlogfs/tlog"
)

const journalBytes = 256 << 10

func startIn(t *testing.T, dir string) *nodetest.Node {
	return nodetest.Start(t, func(c *node.Config) {
		c.Disk, c.DataDir, c.SegmentBytes, c.Store.JournalBytes = nil, dir, 1<<10, journalBytes
	})
}

func numbered(from, to int) (records []string) {
	for i := from; i < to; i++ {
		records = append(records, fmt.Sprintf("record %03d %s\n", i, strings.Repeat("x", 200)))
	}
	return records
}

// crashed is the data directory of a lone node that was killed with its last writes only in the journal.
type crashed struct {
	dir      string
	older    string // a copy from when the log had 5 records
	log      tlog.ID
	lateName string
}

func crash(t *testing.T) crashed {
	live := t.TempDir()
	c := crashed{dir: t.TempDir(), older: t.TempDir(), lateName: "late"}
	n := startIn(t, live)
	c.log = n.Create("log", numbered(0, 5)...)
	nodetest.Must(t, n.Close())
	nodetest.Must(t, os.CopyFS(c.older, os.DirFS(live)))
	n = startIn(t, live)
	n.Chmod(c.log, 0o640)
	n.Set(c.log, "protect", "1d")
	n.Set(c.log, "pointer.shipper", "3")
	n.Append(c.log, numbered(5, 20)...)
	n.Create(c.lateName, "late record")
	// A copy of a running node's files is what a kill would leave, unless a flush falls in between.
	for before := map[string]string(nil); !maps.Equal(before, contents(t, live)); {
		before = contents(t, live)
		for name, content := range before {
			nodetest.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(c.dir, name)), 0o700))
			nodetest.Must(t, os.WriteFile(filepath.Join(c.dir, name), []byte(content), 0o600))
		}
	}
	nodetest.Must(t, n.Close())
	return c
}

func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	nodetest.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() == "reserve" {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(content)
		return err
	}))
	return files
}

func (c crashed) copy(t *testing.T) crashed {
	from := c.dir
	c.dir = t.TempDir()
	nodetest.Must(t, os.CopyFS(c.dir, os.DirFS(from)))
	return c
}

func (c crashed) change(t *testing.T, name string, change func(content []byte) []byte) {
	content, err := os.ReadFile(filepath.Join(c.dir, name))
	nodetest.Must(t, err)
	nodetest.Must(t, os.WriteFile(filepath.Join(c.dir, name), change(content), 0o600))
}

func (c crashed) take(t *testing.T, from, name string) {
	c.change(t, name, func([]byte) []byte { return []byte(contents(t, from)[name]) })
}

func (c crashed) remove(t *testing.T, patterns ...string) {
	for _, name := range c.match(t, patterns...) {
		nodetest.Must(t, os.Remove(filepath.Join(c.dir, name)))
	}
}

func (c crashed) match(t *testing.T, patterns ...string) (names []string) {
	for _, pattern := range patterns {
		more, err := fs.Glob(os.DirFS(c.dir), pattern)
		nodetest.Must(t, err)
		names = append(names, more...)
	}
	return names
}

func (c crashed) segments(t *testing.T) []string {
	return c.match(t, fmt.Sprintf("logs/%016x-*.tlog", uint64(c.log)))
}

// recover checks that verify refuses in one line, that a plan changes nothing, and that no segment is lost. It returns the findings.
func (c crashed) recover(t *testing.T) string {
	t.Helper()
	before := contents(t, c.dir)
	if _, err := offline.Verify(t.Context(), c.dir); err == nil || !strings.Contains(err.Error(), "tlogfs recover") || strings.Contains(err.Error(), "\n") {
		t.Fatalf("verify says: %v", err)
	}
	plan, err := offline.Recover(t.Context(), c.dir, nil, false)
	nodetest.Must(t, err)
	if !maps.Equal(before, contents(t, c.dir)) {
		t.Fatal("verify or the plan has changed a file")
	}
	findings, err := offline.Recover(t.Context(), c.dir, nil, true)
	nodetest.Must(t, err)
	if !slices.Equal(plan, findings) {
		t.Errorf("the plan was %v, and the findings are %v", plan, findings)
	}
	after := contents(t, c.dir)
	for name, content := range before {
		isKept := func(kept string) bool { return after[kept] == content }
		if replaced := name == "state.db" && strings.Contains(fmt.Sprint(findings), "rebuilt") || strings.HasPrefix(name, "logs/journal"); replaced && !slices.ContainsFunc(c.match(t, "aside/*/"+name), isKept) {
			t.Errorf("%s has not been kept", name)
		}
		if base := filepath.Base(name); strings.HasSuffix(name, ".tlog") && len(c.match(t, "*/"+base, "aside/*/logs/"+base)) == 0 {
			t.Errorf("%s has been deleted", name)
		}
	}
	return fmt.Sprint(findings)
}

func (c crashed) wantWhole(t *testing.T) {
	t.Helper()
	n := startIn(t, c.dir)
	n.Append(n.Lookup("log"), numbered(20, 21)...)
	n.WantRecords(c.log, numbered(0, 21)...)
	n.WantRecords(n.Lookup(c.lateName), "late record")
	if state := n.State(c.log); state.Attrs.Mode != 0o640 || state.Pointers["shipper"].Record != 3 {
		t.Errorf("the state is %+v", state)
	}
	nodetest.MustFail(t, n.Remove("log"), errcode.NotPermitted)
	nodetest.Must(t, n.Close())
	if report, err := offline.Verify(t.Context(), c.dir); err != nil || len(report.Findings) > 0 {
		t.Errorf("verify says %v, %v", report.Findings, err)
	}
}

func TestRecoverRebuildsFromTheSegments(t *testing.T) {
	t.Cleanup(offline.UseJournalBytes(journalBytes))
	original, stranger := crash(t), crash(t)
	for name, harm := range map[string]func(*testing.T, crashed){
		"missing":        func(t *testing.T, c crashed) { c.remove(t, "state.db") },
		"older":          func(t *testing.T, c crashed) { c.take(t, c.older, "state.db") },
		"another node's": func(t *testing.T, c crashed) { c.take(t, stranger.dir, "state.db") },
		"emptied":        func(t *testing.T, c crashed) { c.change(t, "state.db", func([]byte) []byte { return nil }) },
		"truncated": func(t *testing.T, c crashed) {
			c.change(t, "state.db", func(b []byte) []byte { return b[:2*os.Getpagesize()] })
		},
		"zeroed": func(t *testing.T, c crashed) {
			c.change(t, "state.db", func(b []byte) []byte { return make([]byte, len(b)) })
		},
	} {
		t.Run("state.db is "+name, func(t *testing.T) {
			c := original.copy(t)
			harm(t, c)
			if findings := c.recover(t); strings.Contains(findings, "lost") {
				t.Errorf("the findings are %v", findings)
			}
			c.wantWhole(t)
		})
	}
	for _, started := range []bool{true, false} {
		t.Run(fmt.Sprint("an earlier rebuild has left its folder, started=", started), func(t *testing.T) {
			c := original.copy(t)
			nodetest.Must(t, os.CopyFS(filepath.Join(c.dir, "aside/rebuilding"), os.DirFS(c.older)))
			if started {
				nodetest.Must(t, startIn(t, c.dir).Close())
				if left := c.match(t, "aside/rebuilding"); len(left) > 0 {
					t.Errorf("a start has left %v", left)
				}
			}
			c.remove(t, "state.db")
			c.recover(t) // This requires the present journal to be kept.
			if started {
				c.wantWhole(t)
			}
		})
	}
	t.Run("it is interrupted", func(t *testing.T) {
		c := original.copy(t)
		c.remove(t, "state.db")
		for checks := 0; ; checks += 3 {
			if _, err := offline.Recover(&expiring{t.Context(), checks}, c.dir, nil, true); err == nil {
				break
			}
		}
		c.wantWhole(t)
	})
	for name, harm := range map[string]func(*testing.T, crashed){
		"missing":        func(t *testing.T, c crashed) { c.remove(t, "logs/journal.*") },
		"another node's": func(t *testing.T, c crashed) { c.take(t, stranger.dir, "logs/journal.0") },
	} {
		t.Run("the journal is "+name+" too", func(t *testing.T) {
			c := original.copy(t)
			c.remove(t, "state.db")
			harm(t, c)
			if findings := c.recover(t); !strings.Contains(findings, "the journal is missing") || !strings.Contains(findings, "closed with") {
				t.Errorf("the findings are %v", findings)
			}
			n := startIn(t, c.dir)
			if got := n.Records(n.Lookup("log")); len(got) < 15 || !slices.Equal(got, numbered(0, len(got))) || n.State(c.log).Phase == logstate.Open {
				t.Errorf("the log is %v, with %d records", n.State(c.log).Phase, len(got))
			}
			nodetest.MustFail(t, n.Remove("log"), errcode.NotPermitted)
		})
	}
	for name, harm := range map[string]func(*testing.T, crashed){
		"the journal is missing": func(t *testing.T, c crashed) { c.remove(t, "logs/journal.*") },
		"the journal is older":   func(t *testing.T, c crashed) { c.take(t, c.older, "logs/journal.0") },
	} {
		t.Run(name, func(t *testing.T) {
			c := original.copy(t)
			harm(t, c)
			if findings := c.recover(t); !strings.Contains(findings, "may be lost") || !strings.Contains(findings, "closed with") {
				t.Errorf("the findings are %v", findings)
			}
			n := startIn(t, c.dir)
			if got := n.Records(n.Lookup("log")); len(got) < 15 || !slices.Equal(got, numbered(0, len(got))) {
				t.Errorf("the log has %d records", len(got))
			}
			nodetest.MustFail(t, n.Remove("log"), errcode.NotPermitted)
		})
	}
	t.Run("an older state.db numbers the records of a lost segment", func(t *testing.T) {
		c := original.copy(t)
		c.take(t, c.older, "state.db")
		c.change(t, c.segments(t)[0], func(b []byte) []byte { return b[:600] })
		if findings := c.recover(t); !strings.Contains(findings, "are unreadable") {
			t.Errorf("the findings are %v", findings)
		}
		if state := startIn(t, c.dir).State(c.log); state.Next.Record != 20 || state.Phase != logstate.Open {
			t.Errorf("the state is %+v", state)
		}
	})
	t.Run("the catalogue is gone too", func(t *testing.T) {
		c := original.copy(t)
		c.remove(t, "state.db", "logs/0000000000000000-*", "logs/journal.*")
		c.recover(t)
		n := startIn(t, c.dir)
		name := fmt.Sprint("recovered-", c.log)
		if got := n.Records(n.Lookup(name)); len(got) < 15 {
			t.Errorf("the log has %d records", len(got))
		}
		nodetest.MustFail(t, n.Remove(name), errcode.NotPermitted)
		n.WantRecords(n.Create("new", "one"), "one")
	})
	t.Run("a segment is gone too", func(t *testing.T) {
		c := original.copy(t)
		c.remove(t, "state.db", c.segments(t)[1])
		if findings := c.recover(t); !strings.Contains(findings, "are unreadable") {
			t.Errorf("the findings are %v", findings)
		}
		n := startIn(t, c.dir)
		var buffer tlog.Buffer
		nodetest.Must(t, n.Store.Log(c.log).Read(tlog.AtRecord(19), n.State(c.log).Next.Record, 1, &buffer))
		if got := buffer.Runs[0].Pop(); !bytes.Equal(got.Data, []byte(numbered(19, 20)[0])) {
			t.Errorf("record 19 is %q", got.Data)
		}
	})
}

// expiring is a context that is cancelled once it has been checked so many times.
type expiring struct {
	context.Context
	checks int
}

func (e *expiring) Err() error {
	e.checks--
	if e.checks < 0 {
		return context.Canceled
	}
	return nil
}
