package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
)

func newGroup(t *testing.T) *Group {
	t.Helper()
	g, err := NewGroup("")
	Must(t, err)
	t.Cleanup(func() { Must(t, g.Close()) })
	return g
}

func startShell(t *testing.T, g *Group, script string) *Process {
	t.Helper()
	p, err := g.Start("shell", []string{"sh", "-c", script}, []string{"WORD=hello"})
	Must(t, err)
	return p
}

// isDead is a condition. Nobody may be left to reap the process, so a zombie counts.
func isDead(pid int) func() error {
	return func() error {
		if proc, err := procfs.NewProc(pid); err == nil {
			if stat, err := proc.Stat(); err == nil && stat.State != "Z" {
				return fmt.Errorf("process %d is in state %s", pid, stat.State)
			}
		}
		return nil
	}
}

func isRemoved(path string) func() error {
	return func() error {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s is still there", path)
		}
		return nil
	}
}

func TestCloseEndsGrandchildrenAndRemovesFiles(t *testing.T) {
	g := newGroup(t)
	p := startShell(t, g, `sleep 600 & echo $!; wait`)
	Must(t, p.WaitOutput("\n"))
	grandchild, err := strconv.Atoi(strings.TrimSpace(p.Output()))
	Must(t, err)
	Must(t, p.Pause())
	Must(t, g.Close())
	Eventually(t, isDead(grandchild))
	Must(t, isDead(p.PID())())
	Must(t, isRemoved(g.Dir)())
}

func TestEachRunHasItsOwnOutput(t *testing.T) {
	g := newGroup(t)
	first := startShell(t, g, `trap 'exit 0' TERM; echo $WORD; sleep 600 & wait`)
	Must(t, first.WaitOutput("hello"))
	usage, err := first.Usage()
	Must(t, err)
	if usage.RSSBytes == 0 || usage.PeakRSSBytes == 0 || usage.Descriptors < 3 {
		t.Errorf("usage is %+v", usage)
	}
	Must(t, first.Pause())
	Must(t, first.Resume())
	Must(t, first.Stop())

	err = startShell(t, g, `echo no good >&2; exit 3`).WaitOutput("hello")
	if err == nil || !strings.Contains(err.Error(), "exit status 3") || !strings.Contains(err.Error(), "no good") {
		t.Errorf("a run that fails at once gave: %v", err)
	}
}
