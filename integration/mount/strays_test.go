package mount

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// strayHolds is met when a name on a mount has one stray's log, with this text.
func strayHolds(host *cluster.Node, name, want string) func() error {
	return func() error {
		logs, err := filepath.Glob(host.Path(name + ".stray-" + host.Name + "-*"))
		if err != nil || len(logs) != 1 {
			return errors.Join(fmt.Errorf("the strays of %s are %q", name, logs), err)
		}
		return cluster.Holds(logs[0], want)()
	}
}

func TestStraysAreKept(t *testing.T) {
	eachKindOfMount(t, nil, func(t *testing.T, _ *cluster.Cluster, host *cluster.Node) {
		cluster.Must(t, host.Interrupt())
		cluster.Must(t, os.Mkdir(host.Path("web"), 0o755))
		cluster.Must(t, cluster.AppendTo(host.Path("web", "closed"), "one\n"))
		open, err := cluster.OpenToAppend(host.Path("open"))
		cluster.Must(t, err)
		defer open.Close()
		cluster.Must(t, host.Start())
		cluster.Eventually(t, strayHolds(host, "web/closed", "one\n"))
		cluster.Must(t, host.WaitOutput("kept a stray file"))

		// The daemon that takes the mount over goes on with the file that is still open.
		want := ""
		for _, line := range []string{"before\n", "after\n"} {
			_, err = open.WriteString(line)
			cluster.Must(t, err)
			want += line
			cluster.Eventually(t, strayHolds(host, "open", want))
			crashAndRestart(t, host)
		}
		cluster.Must(t, open.Close())
		cluster.Must(t, host.WaitOutput("kept a stray file"))
		cluster.Must(t, strayHolds(host, "open", want)())
		cluster.Must(t, host.Interrupt())
		cluster.Must(t, os.Remove(host.Mount)) // It is empty.

		host.Mount += "-other"
		cluster.Must(t, os.Mkdir(host.Mount, 0o755))
		cluster.Must(t, cluster.AppendTo(host.Path("mine"), "not a stray\n"))
		for range 2 {
			cluster.WantText(t, host.Start(), "holds files")
		}
	})
}

func TestStraysWaitForAQuorum(t *testing.T) {
	skipOnClients(t, "stopping a node does not bare the mount point")
	c := start(t, 3, "--write-timeout", "1s")
	n := c.Nodes[0]
	cluster.Must(t, n.Interrupt())
	c.Nodes[1].Kill()
	c.Nodes[2].Kill()
	cluster.Must(t, cluster.AppendTo(n.Path("a"), "one\n"))
	cluster.Must(t, n.Spawn())
	cluster.Must(t, n.WaitOutput("a stray file stays under the mount for now"))
	cluster.Must(t, c.Nodes[1].Start())
	cluster.Eventually(t, strayHolds(n, "a", "one\n"))
}

// Under systemd the helper is tested by scripts/systemd.sh.
func TestMountHelper(t *testing.T) {
	cluster.Need(t, "fuse")
	if os.Geteuid() == 0 && exec.Command("systemctl", "cat", "tlogfs-mount@.service").Run() == nil {
		t.Skip("the helper would run the installed package")
	}
	c := cluster.ForTest(t, cluster.Config{Nodes: 1, Clients: 1})
	host := c.Clients[0]
	cluster.Must(t, os.Mkdir(host.Path("web"), 0o755))
	cluster.Must(t, os.WriteFile(host.Path("web", "run"), []byte("#!/bin/sh\n"), 0o755))
	cluster.Must(t, host.Interrupt())
	mount := func(dir, options string) error {
		helper := host.Command(c.Nodes[0].Address()+":"+dir, host.Mount, "-o", "rw,_netdev,certs="+c.Certs+",log="+filepath.Join(host.Dir, "log")+","+options)
		helper.Args[0] = "/sbin/mount.tlogfs"
		helper.Env = append(helper.Env, host.Env...)
		if said, err := helper.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, strings.TrimSpace(string(said)))
		}
		return nil
	}
	cluster.WantText(t, mount("/web", "name=nobody"), "nobody.crt")
	cluster.WantText(t, mount("/missing", "name=h1"), "missing")
	cluster.WantText(t, mount("/web", "name=h1,write-timeout=soon"), "soon")
	cluster.Must(t, mount("/web", "name=h1,noexec"))
	cluster.Must(t, cluster.AppendTo(host.Path("a"), "one\n"))
	cluster.Must(t, cluster.Holds(c.Nodes[0].Path("web", "a"), "one\n")())
	cluster.WantError(t, "running a file", exec.Command(host.Path("run")).Run(), os.ErrPermission)
	cluster.Must(t, exec.Command("fusermount3", "-uz", host.Mount).Run())
	awaitHolders(t, host, noHolder)
}
