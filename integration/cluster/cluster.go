// Package cluster runs real tlogfs processes, with real mounts, for tests and
// benchmarks. Nothing it starts or mounts outlives the calling process.
//
//	c := cluster.ForTest(t, cluster.Config{Nodes: 3})
//	log := c.Nodes[0].Path("app.log")
//	cluster.Must(t, os.WriteFile(log, []byte("hello\n"), 0o644))
//	leader, err := c.Leader(log)
//	...
//	leader.Kill()
//	cluster.Must(t, leader.Start())
//
// The core returns errors; testing.go adds the helpers that take a testing.TB.
package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tlogfs/tlogfs/engine/certs"
)

// Config describes a cluster. Its zero value is one node with the defaults.
type Config struct {
	// Nodes is the number of founders, named n1, n2, and so on. One founder with
	// no Clients is a standalone node: see [Node.Standalone]. Several share the archive
	// root Dir/archive, unless Args names others.
	Nodes int
	// Clients is the number of client mounts, named h1, h2, and so on, each with a host's certificate.
	Clients int
	// Args and Env are added to every node's `serve` command, and ClientArgs and Env to every `mount`.
	Args, ClientArgs, Env []string
	// ClientsStandIn has no node mount anything. In its place a client mount, which is told only of that node, is
	// mounted on its Mount once it is first ready. That stays up whatever becomes of the node.
	ClientsStandIn bool
	// Metrics gives every node a --metrics address.
	Metrics bool
	// Configure, if set, may change each node's exported fields before it
	// first starts. ConfigureClient is the same for client mounts.
	Configure, ConfigureClient func(*Node)
	// TempDir is where the cluster's directory is made; by default the system's.
	TempDir string
}

// Cluster is a set of nodes and the directory that holds all their files.
type Cluster struct {
	// Dir is removed by Close. Callers may keep files of their own in it.
	Dir string
	// Certs is the certificate directory.
	Certs string
	// Nodes holds the founders, then the nodes that joined.
	Nodes []*Node
	// Clients holds the client mounts.
	Clients []*Node

	config   Config
	binary   string
	group    *Group
	founders []*Node
}

// New prepares a cluster and starts no node. The caller must Close it.
func New(config Config) (*Cluster, error) {
	binary, err := Binary()
	if err != nil {
		return nil, err
	}
	group, err := NewGroup(config.TempDir)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: group.Dir, Certs: filepath.Join(group.Dir, "certs"), config: config, binary: binary, group: group}
	if config.Nodes > 1 {
		c.config.Env = slices.Concat([]string{"TLOGFS_ARCHIVE_ROOT=file://" + filepath.Join(c.Dir, "archive")}, config.Env)
	}
	for range max(config.Nodes, 1) {
		if _, err := c.addNode(func(n *Node) { n.Standalone = config.Nodes <= 1 && config.Clients == 0 && !config.ClientsStandIn }); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	c.founders = slices.Clone(c.Nodes)
	for range config.Clients {
		if _, err := c.AddClient(certs.Terms{Role: certs.Host}); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

// Start returns a new cluster whose nodes are all ready. The caller must Close it.
func Start(config Config) (*Cluster, error) {
	c, err := New(config)
	if err != nil {
		return nil, err
	}
	if err := c.Start(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Start spawns every node that is not running, then waits until they are
// ready. Founders must start together, because none is ready until all are running.
// Then it does the same with the client mounts.
func (c *Cluster) Start() error {
	if err := startTogether(c.Nodes); err != nil {
		return err
	}
	return startTogether(c.Clients)
}

func startTogether(nodes []*Node) error {
	stopped := slices.DeleteFunc(slices.Clone(nodes), (*Node).Running)
	for _, n := range stopped {
		if err := n.Spawn(); err != nil {
			return err
		}
	}
	for _, n := range stopped {
		if err := n.WaitReady(); err != nil {
			return err
		}
	}
	return nil
}

// Add prepares the next node, which will join through via, and does not start it.
func (c *Cluster) Add(via *Node) (*Node, error) {
	return c.addNode(func(n *Node) { n.JoinAddress = via.Address() })
}

// Join adds a node through via, which must not be standalone, and waits until it is ready.
func (c *Cluster) Join(via *Node) (*Node, error) {
	n, err := c.Add(via)
	if err != nil {
		return nil, err
	}
	return n, n.Start()
}

func (c *Cluster) addNode(setRole func(*Node)) (*Node, error) {
	name := fmt.Sprintf("n%d", len(c.Nodes)+1)
	dir := filepath.Join(c.Dir, name)
	n := &Node{
		Name: name, Binary: c.binary, Dir: dir, Data: filepath.Join(dir, "data"), Mount: filepath.Join(dir, "mnt"),
		Certs: c.Certs, Host: loopback,
		Args: slices.Clone(c.config.Args), Env: slices.Clone(c.config.Env),
		cluster: c,
	}
	var err error
	if n.Port, err = c.group.ReservePort(); err != nil {
		return nil, err
	}
	if c.config.Metrics {
		if n.MetricsPort, err = c.group.ReservePort(); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(os.Mkdir(dir, 0o755), certs.Issue(c.Certs, certs.Node, name)); err != nil {
		return nil, err
	}
	setRole(n)
	if c.config.Configure != nil {
		c.config.Configure(n)
	}
	c.Nodes = append(c.Nodes, n)
	return n, nil
}

func (c *Cluster) peers() string {
	var peers []string
	for _, n := range c.founders {
		peers = append(peers, n.Name+"="+n.Address())
	}
	return strings.Join(peers, ",")
}

// Group returns the cluster's process group, in which callers may start other
// programs that should end with the cluster.
func (c *Cluster) Group() *Group { return c.group }

// Node returns the node with that name, or nil.
func (c *Cluster) Node(name string) *Node {
	for _, n := range c.Nodes {
		if n.Name == name {
			return n
		}
	}
	return nil
}

// Others returns every node but those given.
func (c *Cluster) Others(except ...*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return slices.Contains(except, n) })
}

// Leader returns the node that leads the log at path, a path on any mount.
func (c *Cluster) Leader(path string) (*Node, error) {
	name, err := GetAttr(path, "leader")
	if err != nil {
		return nil, err
	}
	if n := c.Node(name); n != nil {
		return n, nil
	}
	return nil, fmt.Errorf("the leader of %s is %q, which is not a node", path, name)
}

// Close kills the nodes, detaches their mounts and removes Dir. It fails if a
// node had died by itself, unless the caller saw that through Wait or WaitReady,
// or if the race detector has reported.
func (c *Cluster) Close() error {
	return errors.Join(c.crashes(), c.group.Close())
}

func (c *Cluster) crashes() error {
	var errs []error
	for _, n := range slices.Concat(c.Nodes, c.Clients) {
		if n.Process != nil && !n.Running() && !n.exitExpected.Load() {
			errs = append(errs, n.exitError("unexpectedly"))
		}
	}
	return errors.Join(errs...)
}
