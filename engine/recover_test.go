package engine

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/tlog"
)

// rotating is a node whose catalogue has a rotation's intent and not its settlement, as a survivor's may.
type rotating struct {
	*testing.T
	*Engine
	catalog.Intent
}

func (r *rotating) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rotating) start(dir string) {
	config := DefaultConfig(dir)
	config.Store, config.Logger = tlog.Options{JournalBytes: 1 << 20}, slog.New(slog.DiscardHandler)
	e, err := Open(r.Context(), config)
	r.ok(err)
	r.Engine = e
	r.Cleanup(func() { r.ok(e.Close()) })
}

func (r *rotating) write(log ID, text string) {
	w, err := r.OpenWriter(r.Context(), Caller{}, log, WriterOptions{Append: true})
	r.ok(err)
	r.ok(errors.Join(w.Append(r.Context(), []byte(text)), w.Close(r.Context())))
}

// read returns a log's text, or "none" if there is no such name.
func (r *rotating) read(name string) string {
	entry, err := r.Lookup(r.Context(), Caller{}, Root, name)
	if errors.Is(err, errcode.NotFound) {
		return "none"
	}
	r.ok(err)
	file, err := r.OpenFile(r.Context(), Caller{}, entry.ID)
	r.ok(err)
	defer file.Close()
	text := make([]byte, 100)
	n, err := file.ReadAt(r.Context(), text, 0)
	if !errors.Is(err, io.EOF) {
		r.Fatal(err)
	}
	return string(text[:n])
}

func (r *rotating) begin(dir string, stepTaken bool) {
	r.start(dir)
	log, err := r.Create(r.Context(), Caller{}, Root, "log", 0o644)
	r.ok(err)
	r.write(log.ID, "old")
	nodes, err := r.candidates(r.Context(), 1)
	r.ok(err)
	_, err = r.changeCatalog(r.Context(), &catalog.Op{Rotate: &catalog.Rotation{Log: seen(log), NewName: "log.1", Attrs: log.Attrs, Nodes: nodes}})
	r.ok(err)
	if r.Intent = r.catalog.PendingIntents()[0]; stepTaken {
		_, err = r.changeLog(r.Context(), log.ID, &logstate.Op{Intent: &logstate.IntentStep{ID: r.ID, Rotate: true}})
		r.ok(err)
	}
	r.ok(r.Close())
}

func TestRecoverInTheMiddleOfARotation(t *testing.T) {
	for name, c := range map[string]struct {
		stepTaken, successorWritten bool
		log, rotated                string
		lost                        bool
	}{
		"nothing shows that it happened":     {false, false, "old", "none", false},
		"only the old log shows it":          {true, false, "none", "old", true},
		"only the successor shows it":        {false, true, "new", "old", false},
		"the old log and the successor show": {true, true, "new", "old", false},
	} {
		t.Run(name, func(t *testing.T) {
			r, survivor, other := &rotating{T: t}, t.TempDir(), t.TempDir()
			r.begin(survivor, c.stepTaken)
			r.ok(os.CopyFS(other, os.DirFS(survivor)))
			if c.successorWritten {
				r.start(other)
				r.write(r.Other, "new")
				r.ok(r.Close())
			}
			findings, err := Recover(t.Context(), survivor, []string{other}, true)
			r.ok(err)
			r.start(survivor)
			if log, rotated := r.read("log"), r.read("log.1"); log != c.log || rotated != c.rotated {
				t.Errorf("log has %q and log.1 %q; want %q and %q", log, rotated, c.log, c.rotated)
			}
			if strings.Contains(fmt.Sprint(findings), "{log lost:") != c.lost {
				t.Errorf("the findings are %v", findings)
			}
		})
	}
}
