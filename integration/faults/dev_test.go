package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func TestDevRunsAClusterThatKeepsItsData(t *testing.T) {
	t.Parallel()
	binary, err := cluster.Binary()
	cluster.Must(t, err)
	group, err := cluster.NewGroup("")
	cluster.Must(t, err)
	t.Cleanup(func() { cluster.Must(t, group.Close()) })
	dir := filepath.Join(group.Dir, "demo")
	path := func(node int, name string) string { return filepath.Join(dir, fmt.Sprint("n", node), "mnt", name) }
	onClient := filepath.Join(dir, "c1", "mnt", "app.log")
	start := func() *cluster.Process {
		for node := 1; node <= 3; node++ {
			cluster.Must(t, group.DetachAtClose(path(node, "")))
		}
		cluster.Must(t, group.DetachAtClose(filepath.Dir(onClient)))
		dev, err := group.Start("dev", []string{binary, "dev", "--nodes", "3", "--clients", "1", dir}, nil)
		cluster.Must(t, err)
		// SIGTERM makes `tlogfs dev` stop its nodes, in case the test ends early.
		t.Cleanup(func() { _ = dev.Stop() })
		cluster.Must(t, dev.WaitOutput("tlogfs ready"))
		return dev
	}

	dev := start()
	cluster.Must(t, errors.Join(cluster.AppendTo(path(1, "app.log"), "one\n"), cluster.Holds(path(2, "app.log"), "one\n")()))
	pid, err := strconv.Atoi(regexp.MustCompile(`n1: process (\d+)`).FindStringSubmatch(dev.Output())[1])
	cluster.Must(t, err)
	cluster.Must(t, errors.Join(syscall.Kill(pid, syscall.SIGKILL), dev.WaitOutput("n1 has stopped")))
	cluster.Must(t, errors.Join(cluster.AppendTo(onClient, "two\n"), os.Chmod(path(3, "app.log"), 0o444)))
	cluster.SetAttrs(t, path(3, "app.log"), "archive=")
	cluster.Eventually(t, cluster.AttrIs(path(2, "app.log"), "state", "archived"))
	cluster.WantText(t, cluster.Attr(t, path(2, "app.log"), "archived-to"), filepath.Join(dir, "archive"))
	cluster.Must(t, dev.Stop())
	_, err = os.Stat(path(2, "app.log"))
	cluster.WantError(t, "after stopping", err, os.ErrNotExist)
	_, err = os.Stat(onClient)
	cluster.WantError(t, "on the client, after stopping", err, os.ErrNotExist)

	start()
	cluster.Must(t, cluster.Holds(path(1, "app.log"), "one\ntwo\n")())
}
