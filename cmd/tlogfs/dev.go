package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/fs"
)

type devCommand struct {
	Nodes int      `default:"3" help:"How many nodes to run."`
	Dir   string   `arg:"" help:"Node nK is mounted at DIR/nK/mnt, and archives go to DIR/archive."`
	Flags []string `arg:"" optional:"" passthrough:"" help:"After --, flags for each node's serve."`
}

// peers returns the cluster's addresses. They are chosen at the first start and saved, because they must not
// change.
func (c *devCommand) peers(ctx context.Context) ([]string, error) {
	file := filepath.Join(c.Dir, "peers")
	if saved, err := os.ReadFile(file); !errors.Is(err, os.ErrNotExist) {
		peers := strings.Fields(string(saved))
		if err == nil && len(peers) != c.Nodes {
			err = fmt.Errorf("%s holds a cluster of %d nodes, not %d", c.Dir, len(peers), c.Nodes)
		}
		return peers, err
	}
	var peers, names []string
	// The ports are below the kernel's ephemeral range, so that no outgoing connection takes one between
	// runs.
	for port := 7400; len(peers) < c.Nodes && port < 8400; port++ {
		if listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			names = append(names, fmt.Sprintf("n%d", len(names)+1))
			peers = append(peers, names[len(peers)]+"="+listener.Addr().String())
			_ = listener.Close()
		}
	}
	if len(peers) < c.Nodes {
		return nil, errors.New("there are too few free ports from 7400 to 8400")
	}
	if err := errors.Join(os.MkdirAll(c.Dir, 0o755), certs.Issue(filepath.Join(c.Dir, "certs"), certs.Node, names...)); err != nil {
		return nil, err
	}
	return peers, os.WriteFile(file, []byte(strings.Join(peers, "\n")+"\n"), 0o644)
}

func (c *devCommand) Validate() error {
	if c.Nodes < 1 || c.Nodes > 9 {
		return errors.New("--nodes must be from 1 to 9")
	}
	return nil
}

func (c *devCommand) Run(ctx context.Context) error {
	c.Dir = fs.Resolve(c.Dir)
	peers, err := c.peers(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var running, starting sync.WaitGroup
	for _, peer := range peers {
		name, address, _ := strings.Cut(peer, "=")
		starting.Add(1)
		running.Go(func() {
			ready := false
			err := c.runNode(ctx, name, address, peers, func() {
				ready = true
				starting.Done()
			})
			if !ready {
				cancel(fmt.Errorf("node %s did not start: %w", name, err))
				starting.Done()
			} else if ctx.Err() == nil {
				fmt.Printf("%s has stopped: %v\n", name, err) // the other nodes keep running, so that a user can try a failover
			}
		})
	}
	starting.Wait()
	if ctx.Err() == nil {
		fmt.Println(readyLine)
	}
	running.Wait()
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}

// runNode runs one node until it exits, and returns the reason, which is never nil.
func (c *devCommand) runNode(ctx context.Context, name, address string, peers []string, ready func()) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	mount := filepath.Join(c.Dir, name, "mnt")
	node := exec.CommandContext(ctx, self, "serve", "--name", name, "--listen", address, "--peers", strings.Join(peers, ","),
		"--data", filepath.Join(c.Dir, name, "data"), "--mount", mount, "--certs", filepath.Join(c.Dir, "certs"),
		"--archive-root", (&url.URL{Scheme: "file", Path: filepath.Join(c.Dir, "archive")}).String())
	for _, flag := range c.Flags {
		if flag != "--" {
			node.Args = append(node.Args, flag)
		}
	}
	runtime.LockOSThread() // Pdeathsig fires when the thread that forked ends
	defer runtime.UnlockOSThread()
	node.Stderr = os.Stderr
	// The node has its own process group, so that Ctrl-C does not send it a second signal besides ours.
	node.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGINT}
	node.Cancel = func() error { return node.Process.Signal(syscall.SIGINT) } // This ends the mount too.
	output, err := node.StdoutPipe()
	if err == nil {
		err = node.Start()
	}
	if err != nil {
		return err
	}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if lines.Text() == readyLine {
			fmt.Printf("%s: process %d, at %s, mounted on %s\n", name, node.Process.Pid, address, mount)
			ready()
		}
	}
	return cmp.Or(node.Wait(), errors.New("exit status 0"))
}
