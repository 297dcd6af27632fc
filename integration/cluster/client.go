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

// AddClient prepares the next client mount, with a certificate of its own on some terms, and does not start it.
// It is told of all the nodes that there are now. To cut it off from them, give it a Prefix as one would a node.
func (c *Cluster) AddClient(terms certs.Terms) (*Node, error) {
	name := fmt.Sprintf("h%d", len(c.Clients)+1)
	dir := filepath.Join(c.Dir, name)
	n := &Node{
		Name: name, Binary: c.binary, Dir: dir, Mount: filepath.Join(dir, "mnt"), Certs: c.Certs, Host: loopback,
		Servers: slices.Clone(c.Nodes), Args: slices.Clone(c.config.ClientArgs), Env: append([]string{"XDG_STATE_HOME=" + dir}, c.config.Env...),
		cluster: c,
	}
	var err error
	if c.config.Metrics {
		n.MetricsPort, err = c.group.ReservePort()
	}
	if err := errors.Join(err, os.Mkdir(dir, 0o755), terms.Issue(c.Certs, name)); err != nil {
		return nil, err
	}
	if c.config.ConfigureClient != nil {
		c.config.ConfigureClient(n)
	}
	c.Clients = append(c.Clients, n)
	return n, nil
}

func (n *Node) startStandIn() (err error) {
	if !n.cluster.config.ClientsStandIn || n.Servers != nil || n.Mount == "" || n.StandIn != nil {
		return nil
	}
	if n.StandIn, err = n.cluster.AddClient(certs.Terms{Role: certs.Host}); err != nil {
		return err
	}
	n.StandIn.Mount, n.StandIn.Servers, n.StandIn.Prefix = n.Mount, []*Node{n}, n.Prefix
	for _, arg := range n.Args {
		if arg == "--allow-other" || strings.HasPrefix(arg, "--write-timeout=") {
			n.StandIn.Args = append(n.StandIn.Args, arg)
		}
	}
	return n.StandIn.Start()
}

func (n *Node) serverList() string {
	var addresses []string
	for _, server := range n.Servers {
		addresses = append(addresses, server.Address())
	}
	return strings.Join(addresses, ",")
}

func (n *Node) mountCommandLine() []string {
	args := []string{n.Binary, "mount", n.Mount, "--server", n.serverList(), "--certs", n.Certs, "--name", n.Name}
	if n.MetricsPort != 0 {
		args = append(args, "--metrics", n.MetricsAddress())
	}
	return slices.Concat(n.Prefix, args, n.Args)
}
