package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/client"
)

type nodeCommand struct {
	Ls     nodeLsCommand     `cmd:"" help:"List the nodes and their versions. Needs no quorum."`
	Drain  nodeDrainCommand  `cmd:"" help:"Move a node's replicas to the others, and place no more on it."`
	Remove nodeRemoveCommand `cmd:"" help:"Move a node's replicas away and take it out of the cluster."`
	Resume nodeResumeCommand `cmd:"" help:"Call off a drain or a removal."`
}

type nodeLsCommand struct {
	JSON bool `help:"Print a JSON array."`
	remote
}

func (c *nodeLsCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(node *client.Client) error {
		cluster, err := node.Cluster(ctx)
		if err != nil {
			return err
		}
		if c.JSON {
			return printJSON(nodesOf(cluster))
		}
		return printNodes(cluster)
	})
}

func nodesOf(cluster *client.ClusterStatus) (nodes []engine.Node) {
	for _, n := range cluster.Nodes {
		nodes = append(nodes, engine.Node{
			Name: n.Name, Address: n.Address, State: n.State, Health: n.Health, Catalogue: n.Catalogue, Replicas: int(n.Replicas), Self: n.Name == cluster.Node,
			Version: n.Version, Build: n.Build,
		})
	}
	return nodes
}

func printNodes(cluster *client.ClusterStatus) error {
	rows := newTable("NODE", "ADDRESS", "STATE", "HEALTH", "CATALOGUE", "REPLICAS", "VERSION", "BUILD")
	for _, n := range cluster.Nodes {
		version := "-"
		if n.Version != 0 {
			version = fmt.Sprint(n.Version)
		}
		rows.row(n.Name, cmp.Or(n.Address, "-"), n.State, n.Health, n.Catalogue, n.Replicas, version, cmp.Or(n.Build, "-"))
	}
	if err := rows.Flush(); err != nil {
		return err
	}
	_, err := fmt.Println("cluster version", max(cluster.Version, 1))
	return err
}

// departure is what drain and remove share.
type departure struct {
	Member string `arg:"" name:"node" help:"The node's name."`
	NoWait bool   `help:"Return once it has begun. It goes on in the cluster either way."`
	deadline
	remote
}

type (
	nodeDrainCommand  struct{ departure }
	nodeRemoveCommand struct{ departure }
)

func (c *nodeDrainCommand) Run(ctx context.Context) error {
	return c.run(ctx, (*client.Client).DrainNode, "draining")
}

func (c *nodeRemoveCommand) Run(ctx context.Context) error {
	return c.run(ctx, (*client.Client).RemoveNode, "removing")
}

func (d *departure) run(ctx context.Context, begin func(*client.Client, context.Context, string) error, state string) error {
	return d.with(ctx, func(c *client.Client) error {
		// A node stops when it is removed, and so cannot say that it has been.
		if cluster, err := c.Cluster(ctx); err == nil && cluster.Node == d.Member && state == "removing" && len(d.Node.Server) < 2 && !d.NoWait {
			return usageError{fmt.Errorf("%s cannot watch its own removal; ask another node, or give --no-wait", d.Member)}
		}
		if err := begin(c, ctx, d.Member); err != nil || d.NoWait {
			return err
		}
		bar, most := progress{description: state + " " + d.Member}, 0
		defer bar.clear()
		return d.poll(ctx, func(ctx context.Context) (string, error) {
			cluster, err := c.Cluster(ctx)
			if err != nil {
				return "", err
			}
			nodes := nodesOf(cluster)
			i := slices.IndexFunc(nodes, func(n engine.Node) bool { return n.Name == d.Member })
			if i < 0 {
				return "", nil
			}
			last := nodes[i]
			if last.State == "active" {
				return "", fmt.Errorf("%s has been resumed", d.Member)
			}
			most = max(most, last.Replicas)
			if state == "draining" && last.Replicas == 0 {
				return "", nil
			}
			bar.set(uint64(most-last.Replicas), uint64(most))
			return fmt.Sprintf("%s is still %s, with %d replicas left", d.Member, last.State, last.Replicas), nil
		})
	})
}

type nodeResumeCommand struct {
	Member string `arg:"" name:"node" help:"The node's name."`
	remote
}

func (c *nodeResumeCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(node *client.Client) error { return node.ResumeNode(ctx, c.Member) })
}
