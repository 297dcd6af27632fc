package node_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/tlog"
)

func TestANodeStopsWhenAFileThatItWritesIsTakenAway(t *testing.T) {
	ways := map[string]func(path string, older []byte) error{
		"removed": func(path string, _ []byte) error { return os.Remove(path) },
		"emptied": func(path string, _ []byte) error { return os.Truncate(path, 0) },
		"replaced": func(path string, older []byte) error {
			return errors.Join(os.WriteFile(path+".new", older, 0o600), os.Rename(path+".new", path))
		},
	}
	for _, file := range []string{"state.db", "logs/journal.0", "logs/journal.1", "a live segment"} {
		for way, take := range ways {
			t.Run(filepath.Base(file)+" "+way, func(t *testing.T) { checkTakenAway(t, file, take) })
		}
	}
	t.Run("state.db overwritten", func(t *testing.T) {
		checkTakenAway(t, "state.db", func(path string, older []byte) error { return os.WriteFile(path, older, 0o600) })
	})
	t.Run("the data directory removed", func(t *testing.T) {
		checkTakenAway(t, "", func(path string, _ []byte) error { return os.RemoveAll(path) })
	})
}

func checkTakenAway(t *testing.T, file string, take func(path string, older []byte) error) {
	synctest.Test(t, func(t *testing.T) {
		dir := newDir(t)
		nodes, err := nodetest.StartIn(t, []string{dir})
		nodetest.Must(t, err)
		n := nodes[0]
		log := n.Create("log", "first")
		if file == "a live segment" {
			file = "logs/" + n.Store.Log(log).SegmentNames()[0]
		}
		time.Sleep(3 * time.Second)
		synctest.Wait()
		older := imageOf(t, dir)[file]
		n.Append(log, "second")
		time.Sleep(3 * time.Second)
		w := n.OpenWriter(log)
		synctest.Wait()
		nodetest.Must(t, take(filepath.Join(dir, file), older))

		for began := time.Now(); w.Write(t.Context(), appender.Write{Data: []byte("more")}) == nil; time.Sleep(200 * time.Millisecond) {
			if time.Since(began) > 2*time.Second {
				t.Fatal("writes are still acknowledged")
			}
		}
		synctest.Wait()
		if _, lost := errors.AsType[*tlog.LossError](context.Cause(n.Life)); !lost {
			t.Fatalf("the node has stopped for %v", context.Cause(n.Life))
		}
		if file == "" { // Nothing is left to tell this directory from a new one.
			return
		}
		if _, lost := errors.AsType[*tlog.LossError](n.Reopen(t.Context())); !lost {
			t.Error("the next start does not report the loss")
		}
	})
}
