package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const readyLine = "tlogfs ready\n"

// Node is one `tlogfs serve`, or if it has Servers one `tlogfs mount`. Changes to its fields apply when it next starts.
type Node struct {
	// Process is the latest run, and nil before the first. It provides Kill,
	// Stop, Pause, Resume, Wait and Usage.
	*Process

	Name string
	// Binary is the program that serves the node and runs its CLI commands.
	Binary string
	// Dir holds Data and Mount by default. If Mount is empty, the node mounts nothing.
	Dir, Data, Mount string
	Certs            string
	// Standalone leaves out --listen and --certs. To grow a single node into
	// a cluster, clear it and restart the node.
	Standalone bool
	// JoinAddress, if set, is passed as --join in place of --peers.
	JoinAddress string
	// Unlisted leaves out --peers, as for a founder that has been recovered.
	Unlisted bool
	// Servers are the nodes that a client mount is told of. It has no Data and no Port.
	Servers []*Node
	// StandIn is the client mount that serves Mount, under Config.ClientsStandIn.
	StandIn *Node
	// Host is the IP address to listen on. A MetricsPort of 0 serves no metrics.
	Host              string
	Port, MetricsPort int
	// Prefix is a command that execs the node, such as prlimit or setpriv. For
	// a network namespace use `nsenter --net=/run/netns/NAME`: `ip netns exec`
	// also makes a mount namespace, which hides the mount from the caller.
	Prefix []string
	// Args and Env are added to the command.
	Args, Env []string

	cluster *Cluster
}

// Path returns the path of a name on the node's mount.
func (n *Node) Path(elements ...string) string {
	return filepath.Join(n.Mount, filepath.Join(elements...))
}

// Address returns the --listen address.
func (n *Node) Address() string { return net.JoinHostPort(n.Host, strconv.Itoa(n.Port)) }

// MetricsAddress returns the address of /metrics and /debug/pprof.
func (n *Node) MetricsAddress() string { return net.JoinHostPort(n.Host, strconv.Itoa(n.MetricsPort)) }

// Socket returns the path of the node's local API.
func (n *Node) Socket() string { return filepath.Join(n.Data, "api.sock") }

// Running reports whether the node has a process, even a paused one.
func (n *Node) Running() bool { return n.Process != nil && n.Process.Running() }

func (n *Node) commandLine() []string {
	if n.Servers != nil {
		return n.mountCommandLine()
	}
	args := []string{n.Binary, "serve", "--name", n.Name, "--data", n.Data}
	if n.Mount != "" && !n.cluster.config.ClientsStandIn {
		args = append(args, "--mount", n.Mount)
	}
	if n.MetricsPort != 0 {
		args = append(args, "--metrics", n.MetricsAddress())
	}
	if !n.Standalone {
		args = append(args, "--listen", n.Address(), "--certs", n.Certs)
	}
	if n.JoinAddress != "" {
		args = append(args, "--join", n.JoinAddress)
	} else if len(n.cluster.founders) > 1 && !n.Unlisted {
		args = append(args, "--peers", n.cluster.peers())
	}
	return slices.Concat(n.Prefix, args, n.Args)
}

// Spawn starts the node's process and does not wait for it to be ready. It
// leaves the dead mount of a killed node in place, because the node must clear that.
func (n *Node) Spawn() error {
	if n.Running() {
		return fmt.Errorf("%s is already running", n.Name)
	}
	if n.Mount != "" {
		if err := n.cluster.group.DetachAtClose(n.Mount); err != nil {
			return err
		}
	}
	process, err := n.cluster.group.Start(n.Name, n.commandLine(), n.Env)
	if err != nil {
		return err
	}
	n.Process = process
	return nil
}

// WaitReady waits until the node is mounted and has reached a quorum. If the
// node exits instead, the error holds what it printed.
func (n *Node) WaitReady() error {
	if err := n.WaitOutput(readyLine); err != nil {
		return err
	}
	return n.startStandIn()
}

// Start spawns the node and waits until it is ready.
func (n *Node) Start() error {
	if err := n.Spawn(); err != nil {
		return err
	}
	return n.WaitReady()
}

// Restart stops the node with SIGTERM and starts it again.
func (n *Node) Restart() error {
	if err := n.Stop(); err != nil {
		return err
	}
	return n.Start()
}

// Wipe removes the data directory of a node that is not running.
func (n *Node) Wipe() error {
	if n.Running() {
		return fmt.Errorf("%s is running", n.Name)
	}
	return os.RemoveAll(n.Data)
}

// RunAs makes a node that has not yet started run as another user. It needs root.
func (n *Node) RunAs(uid, gid int) error {
	n.Prefix = append(n.Prefix, "setpriv", "--reuid", strconv.Itoa(uid), "--regid", strconv.Itoa(gid), "--clear-groups")
	return errors.Join(os.Chown(n.Dir, uid, gid), os.Chown(filepath.Join(n.Certs, n.Name+".key"), uid, gid))
}

// Command returns the command `tlogfs args...`, pointed at the node's socket, or for a client mount at its servers.
// It is killed, at the latest, when the cluster closes.
func (n *Node) Command(args ...string) *exec.Cmd {
	cmd := n.cluster.group.Command(n.Binary, args...)
	if n.Servers != nil {
		cmd.Env = append(cmd.Env, "TLOGFS_SERVER="+n.serverList(), "TLOGFS_CERTS="+n.Certs, "TLOGFS_NAME="+n.Name)
	} else {
		cmd.Env = append(cmd.Env, "TLOGFS_SOCKET="+n.Socket())
	}
	return cmd
}

// CLI runs [Node.Command] and returns its standard output. The error holds its
// standard error and wraps the [exec.ExitError].
func (n *Node) CLI(args ...string) (string, error) {
	cmd := n.Command(args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("tlogfs %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(stdout), err
}
