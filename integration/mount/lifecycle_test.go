package mount

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// TestLifeCycle tries every action in every state.
func TestLifeCycle(t *testing.T) {
	t.Parallel()
	roots := t.TempDir()
	good, other, broken := "file://"+roots+"/good", "file://"+roots+"/other", "file://"+roots+"/broken"
	node := start(t, 1, "--archive-root", good, "--archive-root", other, "--archive-root", broken).Nodes[0]
	states := [...]string{"open", "closed", "archiving", "archived"}
	type cell struct {
		err  error
		then string // then is the state afterwards, or empty if the state does not change.
	}
	perm := cell{err: syscall.EPERM}
	table := []struct {
		action string
		do     func(log string) error
		cells  [len(states)]cell
	}{
		{"read", func(log string) error { _, err := os.ReadFile(log); return err }, [...]cell{{}, {}, {}, {}}},
		{"append", func(log string) error { return echo(log, "") }, [...]cell{{}, perm, perm, perm}},
		{"remove write bits", func(log string) error { return os.Chmod(log, 0o444) }, [...]cell{{then: "closed"}, {}, {}, {}}},
		{"add a write bit", func(log string) error { return os.Chmod(log, 0o664) }, [...]cell{{}, perm, perm, perm}},
		{"archive", func(log string) error { return cluster.SetAttr(log, "archive", other) },
			[...]cell{{err: syscall.EBUSY}, {then: "archived"}, {then: "archived"}, {err: syscall.EALREADY}}},
		{"export", func(log string) error { return export(t, log, other) }, [...]cell{{}, {}, {}, {}}},
		{"rm", os.Remove, [...]cell{{then: "deleted"}, {then: "deleted"}, {err: syscall.EBUSY}, {then: "deleted"}}},
	}

	// Closing a log does not check its archive destination, so an unwritable one keeps the log in state archiving.
	cluster.Must(t, os.Mkdir(node.Path("archiving"), 0o755))
	cluster.Must(t, cluster.SetAttr(node.Path("archiving"), "archive-on-close", broken))
	cluster.Must(t, os.RemoveAll(roots+"/broken"))
	cluster.Must(t, os.WriteFile(roots+"/broken", nil, 0o644))

	for _, row := range table {
		for i, state := range states {
			t.Run(row.action+"/"+state, func(t *testing.T) {
				log := node.Path(state, row.action)
				want := row.cells[i]
				cluster.Must(t, errors.Join(os.MkdirAll(filepath.Dir(log), 0o755), echo(log, "one\n", "two\n")))
				if state != "open" {
					cluster.Must(t, os.Chmod(log, 0o444))
				}
				if state == "archived" {
					cluster.Must(t, cluster.SetAttr(log, "archive", ""))
				}
				cluster.Eventually(t, cluster.AttrIs(log, "state", state))
				archive, _ := cluster.GetAttr(log, "archived-to")

				gives(t, row.do(log), want.err)

				if state == "archived" {
					_, err := os.Stat(strings.TrimPrefix(archive, "file://") + "/manifest.json")
					cluster.Must(t, err)
				}
				switch want.then {
				case "deleted":
					_, err := os.Stat(log)
					gives(t, err, syscall.ENOENT)
					return
				case "archived":
					cluster.Eventually(t, cluster.AttrIs(log, "state", "archived"))
					equal(t, strings.HasPrefix(cluster.Attr(t, log, "archived-to"), other+"/"), true)
				}
				equal(t, cluster.Attr(t, log, "state"), cmp.Or(want.then, state))
				equal(t, read(t, log), "one\ntwo\n")
			})
		}
	}
}

func export(t *testing.T, log, url string) error {
	if err := cluster.SetAttr(log, "export", url); err != nil {
		return err
	}
	return cluster.WaitFor(cluster.Patience, func() error {
		if status := cluster.Attr(t, log, "status"); !strings.Contains(status, `"state":"done","destination":"`+url) {
			return fmt.Errorf("the export is not done: %s", status)
		}
		return nil
	})
}

func TestCloseAndRemoveReachEveryNode(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	here, there := c.Nodes[0].Path("log"), c.Nodes[1].Path("log")
	writer, reader := open(t, there, appending), open(t, there, os.O_RDONLY)
	cluster.Must(t, write(writer, "one\n"))
	gives(t, os.Remove(here), syscall.EBUSY)
	cluster.Must(t, os.Chmod(here, 0o444))
	gives(t, write(writer, "two\n"), syscall.EPERM)
	equal(t, read(t, c.Nodes[2].Path("log")), "one\n")

	cluster.Must(t, errors.Join(os.Remove(here), echo(here, "new\n")))
	// The log was deleted under the name that its writer opened, so the writer does not move to the new one.
	if err := write(writer, "two\n"); !errors.Is(err, syscall.EPERM) {
		gives(t, err, syscall.ESTALE)
	}
	equal(t, readRest(t, reader), "one\n")
	equal(t, read(t, there), "new\n")
}
