package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func run(input string, commandLine ...string) error {
	cmd := exec.Command(commandLine[0], commandLine[1:]...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(commandLine, " "), err, output)
	}
	return nil
}

// network puts each node in a namespace of its own, on a bridge with no route to the outside.
// The namespaces have no names, and so end with the processes that hold them.
type network struct {
	t       *testing.T
	cluster *cluster.Cluster
	bridge  *cluster.Process
	holders map[*cluster.Node]*cluster.Process
}

// newNetwork gives each of the cluster's nodes and client mounts a namespace. They must not have started.
func newNetwork(t *testing.T, c *cluster.Cluster) *network {
	t.Helper()
	cluster.Need(t, "unshare", "nsenter", "ip", "nft")
	cluster.SkipUnlessCI(t, run("", "unshare", "--net", "nft", "add table ip probe"))
	w := &network{t: t, cluster: c, holders: map[*cluster.Node]*cluster.Process{}}
	w.bridge = w.namespace("bridge")
	cluster.Must(t, inside(w.bridge, "link add hub up type bridge", "ip", "-batch", "-"))
	for _, n := range slices.Concat(c.Nodes, c.Clients) {
		w.add(n)
	}
	return w
}

func (w *network) namespace(name string) *cluster.Process {
	holder, err := w.cluster.Group().Start("net-"+name, []string{"unshare", "--net", "sh", "-c", "echo entered; exec sleep infinity"}, nil)
	cluster.Must(w.t, err)
	cluster.Must(w.t, holder.WaitOutput("entered"))
	return holder
}

func enter(holder *cluster.Process) []string {
	return []string{"nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", holder.PID())}
}

func inside(holder *cluster.Process, input string, commandLine ...string) error {
	return run(input, slices.Concat(enter(holder), commandLine)...)
}

func (w *network) add(n *cluster.Node) {
	holder := w.namespace(n.Name)
	w.holders[n] = holder
	n.Prefix = enter(holder)
	n.Host = "192.0.2." + strconv.Itoa(len(w.holders))
	cluster.Must(w.t, inside(w.bridge, fmt.Sprintf("link add %s up master hub type veth peer name eth0 netns %d", n.Name, holder.PID()), "ip", "-batch", "-"))
	cluster.Must(w.t, inside(holder, fmt.Sprintf("address add %s/24 dev eth0\nlink set eth0 up\nlink set lo up", n.Host), "ip", "-batch", "-"))
}

// dropping returns the rules that drop the packets from some machines, with "input", or to them, with "output".
func dropping(hook string, others []*cluster.Node) string {
	address := map[string]string{"input": "saddr", "output": "daddr"}[hook]
	rules := fmt.Sprintf("table ip faults { chain %s { type filter hook %[1]s priority 0\n", hook)
	for _, other := range others {
		rules += fmt.Sprintf("ip %s %s drop\n", address, other.Host)
	}
	return rules + "}\n}\n"
}

// deafen makes a one-way partition: it drops the packets from others to a node, but not those that the node sends.
func (w *network) deafen(n *cluster.Node, to ...*cluster.Node) error {
	return inside(w.holders[n], dropping("input", to), "nft", "-f", "-")
}

// cut drops all packets between a node and others.
func (w *network) cut(n *cluster.Node, from ...*cluster.Node) error {
	err := w.deafen(n, from...)
	for _, other := range from {
		err = errors.Join(err, w.deafen(other, n))
	}
	return err
}

func (w *network) isolate(n *cluster.Node) error { return w.cut(n, w.cluster.Others(n)...) }

// rejoin makes nodes accept every packet again. It does not change what other nodes drop.
func (w *network) rejoin(nodes ...*cluster.Node) (err error) {
	for _, n := range nodes {
		err = errors.Join(err, inside(w.holders[n], "flush ruleset", "nft", "-f", "-"))
	}
	return err
}

func (w *network) heal() error { return w.rejoin(w.cluster.Nodes...) }

// cutHost drops all packets between a client mount and some nodes, until it rejoins. It does so on the mount's machine, so heal does not end it.
func (w *network) cutHost(host *cluster.Node, from ...*cluster.Node) error {
	return inside(w.holders[host], dropping("input", from)+dropping("output", from), "nft", "-f", "-")
}

// prepareRejoin starts the program that rejoin needs, for a time when this process cannot. A new program closes
// the descriptors that it inherits, and that waits for a mount which is cut off and has an unfinished line.
func (w *network) prepareRejoin(n *cluster.Node) (rejoin func() error) {
	commandLine := append(enter(w.holders[n]), "sh", "-c", "read -r _ && nft flush ruleset")
	cmd := w.cluster.Group().Command(commandLine[0], commandLine[1:]...)
	input, err := cmd.StdinPipe()
	cluster.Must(w.t, errors.Join(err, cmd.Start()))
	return func() error {
		_, err := input.Write([]byte("\n"))
		return errors.Join(err, cmd.Wait())
	}
}

// smallDisk is an ext4 file system in a file, with one node's data on it.
type smallDisk struct{ dir string }

// newSmallDisk moves the data directory of a node that has not started. The node keeps about 112 MiB for itself.
func newSmallDisk(t *testing.T, c *cluster.Cluster, n *cluster.Node, size string, options ...string) smallDisk {
	t.Helper()
	cluster.Need(t, "mkfs.ext4", "mount")
	image := filepath.Join(n.Dir, "disk.img")
	dir := filepath.Join(n.Dir, "disk")
	cluster.Must(t, errors.Join(os.Mkdir(dir, 0o755), c.Group().DetachAtClose(dir)))
	cluster.Must(t, run("", slices.Concat([]string{"mkfs.ext4", "-q", "-m", "0", "-b", "4096"}, options, []string{image, size})...))
	cluster.SkipUnlessCI(t, run("", "mount", "-o", "loop", image, dir))
	n.Data = filepath.Join(dir, "data")
	return smallDisk{dir}
}

// fill takes every free block, as another program on the machine might.
func (d smallDisk) fill() error {
	ballast, err := cluster.OpenToAppend(filepath.Join(d.dir, "ballast"))
	if err != nil {
		return err
	}
	defer ballast.Close()
	var size int64
	for step := int64(16 << 20); step >= 4096; {
		err := unix.Fallocate(int(ballast.Fd()), 0, size, step)
		switch {
		case err == nil:
			size += step
		case errors.Is(err, unix.ENOSPC):
			step /= 2
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
	return nil
}

func (d smallDisk) free() error { return os.Remove(filepath.Join(d.dir, "ballast")) }
