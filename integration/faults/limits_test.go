package faults

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func TestRunningOutOfInodesIsAFullDisk(t *testing.T) {
	t.Parallel()
	c := cluster.UnstartedForTest(t, cluster.Config{Nodes: 1})
	n := c.Nodes[0]
	disk := newSmallDisk(t, c, n, "192M", "-N", "256")
	cluster.Must(t, c.Start())
	name := func(i int) string { return n.Path(fmt.Sprint("log", i)) }
	made := 0
	var err error
	for ; made < 300; made++ {
		if err = cluster.AppendTo(name(made), "text"); err != nil {
			break
		}
	}
	cluster.WantError(t, "making logs", err, syscall.ENOSPC)
	if _, err := n.CLI("mkdir", "refused"); err == nil || !strings.Contains(err.Error(), "inodes") {
		t.Errorf("the reason is %v", err)
	}
	n.Kill()
	cluster.Must(t, n.Start())
	for i := range 20 {
		cluster.Must(t, os.Remove(name(i)))
	}
	cluster.Eventually(t, func() error { return cluster.AppendTo(n.Path("cured"), "text") })

	// A log is only in the journal when the node dies, and another program takes every inode.
	cluster.Must(t, cluster.AppendTo(n.Path("last"), "text"))
	n.Kill()
	cluster.Must(t, os.Remove(n.Data+"/logs/reserve"))
	others := disk.dir + "/others"
	cluster.Must(t, os.Mkdir(others, 0o755))
	for i := 0; os.WriteFile(fmt.Sprint(others, "/", i), nil, 0o644) == nil; i++ {
	}
	verify, err := c.Group().Start("verify", []string{n.Binary, "verify", n.Data}, nil)
	cluster.Must(t, err)
	// A flush may have come just before the kill, and then nothing has to wait.
	if verify.WaitOutput("waiting for inodes") == nil {
		if err := verify.Interrupt(); err == nil || !strings.Contains(err.Error(), "exit status 130") {
			t.Errorf("verify ended with %v", err)
		}
		cluster.Must(t, errors.Join(n.Spawn(), n.WaitOutput("waiting for inodes"), n.Stop()))
	} else {
		t.Log("the last log had its file already")
		cluster.Must(t, verify.Wait())
	}
	cluster.Must(t, errors.Join(os.RemoveAll(others), n.Start()))
	cluster.Must(t, errors.Join(cluster.Holds(n.Path("last"), "text")(), cluster.Holds(name(made-1), "text")()))
	stopAndVerify(t, n)
}

func withDescriptors(t *testing.T, nodes, limit int) *cluster.Cluster {
	t.Helper()
	cluster.Need(t, "prlimit")
	c := cluster.UnstartedForTest(t, cluster.Config{Nodes: nodes})
	c.Nodes[0].Prefix = []string{"prlimit", fmt.Sprint("--nofile=", limit)}
	cluster.Must(t, c.Start())
	return c
}

func TestMoreLogsThanDescriptors(t *testing.T) {
	t.Parallel()
	n := withDescriptors(t, 1, 128).Nodes[0]
	for _, text := range []string{"1", "11"} {
		for i := range 178 {
			path := n.Path(fmt.Sprint("log", i))
			cluster.Must(t, errors.Join(cluster.AppendTo(path, "1"), cluster.Holds(path, text)()))
		}
		n.Kill()
		cluster.Must(t, n.Start())
	}
	stopAndVerify(t, n)
}

func TestIdleConnectionsShutOutNeitherStorageNorPeersNorTheOperator(t *testing.T) {
	t.Parallel()
	c := withDescriptors(t, 2, 1024)
	n, peer := c.Nodes[0], c.Nodes[1]
	for network, address := range map[string]string{"unix": n.Socket(), "tcp": n.Address()} {
		for range 1020 {
			conn, err := new(net.Dialer).DialContext(t.Context(), network, address)
			cluster.Must(t, err)
			defer conn.Close()
		}
	}
	usage, err := n.Usage()
	if err != nil || usage.Descriptors > 512 {
		t.Errorf("the node has %d descriptors open: %v", usage.Descriptors, err)
	}
	cluster.Must(t, peer.Restart())
	cluster.Must(t, errors.Join(cluster.AppendTo(n.Path("log"), "text"), cluster.Holds(peer.Path("log"), "text")()))
	cluster.Eventually(t, func() error { _, err := n.CLI("status"); return err })

	cluster.Must(t, errors.Join(peer.Stop(), n.Stop(), n.Spawn(), n.WaitOutput(`"waiting for a quorum" unreachable=n2`), n.Stop()))
}
