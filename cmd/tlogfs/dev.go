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
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/fs"
)

const maxDevClients = 500

type devCommand struct {
	Nodes   int      `default:"3" help:"How many nodes to run."`
	Clients int      `help:"How many client mounts to add, as on hosts that are no members."`
	Dir     string   `arg:"" help:"Node nK is mounted at DIR/nK/mnt and client cK at DIR/cK/mnt, and archives go to DIR/archive."`
	Flags   []string `arg:"" optional:"" passthrough:"" help:"After --, flags for each node's serve."`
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
	if c.Clients < 0 || c.Clients > maxDevClients {
		return fmt.Errorf("--clients must be from 0 to %d", maxDevClients)
	}
	return nil
}

// devDaemon is a node or a client mount.
type devDaemon struct {
	name, description string
	args              []string
}

func (c *devCommand) mountOf(name string) string { return filepath.Join(c.Dir, name, "mnt") }

func (c *devCommand) nodes(peers []string) (nodes []devDaemon) {
	archive := &url.URL{Scheme: "file", Path: filepath.Join(c.Dir, "archive")}
	flags := slices.DeleteFunc(slices.Clone(c.Flags), func(flag string) bool { return flag == "--" })
	for _, peer := range peers {
		name, address, _ := strings.Cut(peer, "=")
		args := []string{
			"serve", "--listen", address, "--peers", strings.Join(peers, ","),
			"--data", filepath.Join(c.Dir, name, "data"), "--mount", c.mountOf(name), "--archive-root", archive.String(),
		}
		nodes = append(nodes, devDaemon{name, "at " + address, append(args, flags...)})
	}
	return nodes
}

// clients also issues the certificates that are missing.
func (c *devCommand) clients(peers []string) (clients []devDaemon, _ error) {
	var addresses []string
	for _, peer := range peers {
		_, address, _ := strings.Cut(peer, "=")
		addresses = append(addresses, address)
	}
	for i := range c.Clients {
		name, dir := fmt.Sprint("c", i+1), filepath.Join(c.Dir, "certs")
		if _, err := certs.Load(dir, name); err != nil {
			if err := certs.Issue(dir, certs.Host, name); err != nil {
				return nil, err
			}
		}
		clients = append(clients, devDaemon{name, "a client", []string{"mount", c.mountOf(name), "--server", strings.Join(addresses, ",")}})
	}
	return clients, nil
}

func (c *devCommand) Run(ctx context.Context) error {
	c.Dir = fs.Resolve(c.Dir)
	peers, err := c.peers(ctx)
	if err != nil {
		return err
	}
	clients, err := c.clients(peers)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	// The nodes stop last, so that the clients can commit what they have buffered.
	nodesLife, stopNodes := context.WithCancel(context.WithoutCancel(ctx))
	defer stopNodes()
	var runningNodes, runningClients sync.WaitGroup
	stopEarly := context.AfterFunc(ctx, stopNodes)
	c.start(nodesLife, c.nodes(peers), &runningNodes, fail)
	if stopEarly() {
		c.start(ctx, clients, &runningClients, fail)
	}
	if ctx.Err() == nil {
		fmt.Println(readyLine)
	}
	defer context.AfterFunc(ctx, func() {
		runningClients.Wait()
		stopNodes()
	})()
	runningNodes.Wait()
	fail(nil)
	runningClients.Wait()
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}

// start runs some daemons until ctx ends, and returns when each is ready or has failed.
func (c *devCommand) start(ctx context.Context, daemons []devDaemon, running *sync.WaitGroup, fail func(error)) {
	var starting sync.WaitGroup
	for _, d := range daemons {
		starting.Add(1)
		running.Go(func() {
			ready := false
			err := c.runDaemon(ctx, d, func() {
				ready = true
				starting.Done()
			})
			if !ready {
				fail(fmt.Errorf("%s did not start: %w", d.name, err))
				starting.Done()
			} else if ctx.Err() == nil {
				fmt.Printf("%s has stopped: %v\n", d.name, err) // the others keep running, so that a user can try a failover
			}
		})
	}
	starting.Wait()
}

// runDaemon runs one daemon until it exits, and returns the reason, which is never nil.
func (c *devCommand) runDaemon(ctx context.Context, d devDaemon, ready func()) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	identity := []string{"--name", d.name, "--certs", filepath.Join(c.Dir, "certs")}
	node := exec.CommandContext(ctx, self, slices.Insert(d.args, 1, identity...)...)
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
			fmt.Printf("%s: process %d, %s, mounted on %s\n", d.name, node.Process.Pid, d.description, c.mountOf(d.name))
			ready()
		}
	}
	return cmp.Or(node.Wait(), errors.New("exit status 0"))
}
