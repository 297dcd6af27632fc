// Package client is the Go client of tlogfs. It needs no mount.
//
// A [Client] talks to one node at a time and fails over to another when that one fails. A [Writer] batches
// and pipelines records and appends each exactly once. A [Reader] resumes at its position after a failover.
// Every error is an *errcode.Error, so errors.Is(err, errcode.Closed) and the like work.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// Config says how to reach a cluster: by Socket, or by Addresses with Certs and Name.
type Config struct {
	// Socket is the path of api.sock in a node's data directory.
	Socket string
	// Addresses are the HOST:PORT of some nodes. No other address is ever dialled.
	Addresses []string
	// Certs is a directory with ca.crt, NAME.crt and NAME.key. Name is the user to act as, or this host.
	Certs, Name string
	// User is who calls, if the certificate is a host's. By default it is the user of this process.
	User *User
	// Timeout is how long to retry without progress. Zero means 30 s, and a negative value means no limit.
	Timeout time.Duration
}

// Client is a connection to a cluster. It is safe for concurrent use.
type Client struct {
	nodes   []*node
	current atomic.Pointer[node]
	timeout time.Duration // 0 means no limit

	ctx    context.Context
	cancel context.CancelFunc
}

// Dial connects to a cluster. It fails if none of the nodes answers, and needs no quorum.
func Dial(ctx context.Context, config Config) (*Client, error) {
	addresses, dial, err := config.transport()
	if err != nil {
		return nil, errcode.Invalid.New("%v", err)
	}
	c := &Client{timeout: max(0, cmp.Or(config.Timeout, 30*time.Second))}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	for _, address := range addresses {
		n, err := newNode(address, dial, config.caller())
		if err != nil {
			return nil, errors.Join(errcode.Invalid.New("%v", err), c.Close())
		}
		c.nodes = append(c.nodes, n)
	}
	for i, n := range c.nodes {
		n.next = c.nodes[(i+1)%len(c.nodes)]
	}
	first, err := c.greet(ctx, func(*node) bool { return true })
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.current.Store(first)
	return c, nil
}

// greet asks every node for its name, and returns the first node that answers and satisfies wanted.
func (c *Client) greet(ctx context.Context, wanted func(*node) bool) (*node, error) {
	type answer struct {
		node *node
		err  error
	}
	answers := make(chan answer, len(c.nodes))
	for _, n := range c.nodes {
		go func() {
			ctx, cancel := context.WithTimeout(c.ctx, attemptTimeout)
			defer cancel()
			cluster, err := n.rpc.Cluster(ctx, &emptypb.Empty{})
			if err == nil {
				n.name.Store(&cluster.Node)
			}
			answers <- answer{n, err}
		}()
	}
	var failures error
	for range c.nodes {
		select {
		case <-ctx.Done():
			return nil, interrupted(ctx)
		case a := <-answers:
			if a.err == nil && wanted(a.node) {
				return a.node, nil
			}
			if known, answered := a.node.explain(a.err); answered {
				failures = errors.Join(known, failures)
			} else if a.err != nil {
				failures = errors.Join(failures, fmt.Errorf("cannot reach %s: %w", a.node.address, known))
			}
		}
	}
	return nil, errcode.From(cmp.Or(failures, errors.New("no such node has answered")))
}

// named returns the node with a name, or nil if the client has no address for it.
func (c *Client) named(ctx context.Context, name string) *node {
	hasName := func(n *node) bool {
		known := n.name.Load()
		return known != nil && *known == name
	}
	unknown := false
	for _, n := range c.nodes {
		if hasName(n) {
			return n
		}
		unknown = unknown || n.name.Load() == nil
	}
	if !unknown {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxPause)
	defer cancel()
	n, _ := c.greet(ctx, hasName)
	return n
}

// Close drops the connections, which fails all calls in progress. Close writers first.
func (c *Client) Close() (err error) {
	c.cancel()
	for _, n := range c.nodes {
		err = errors.Join(err, n.conn.Close())
	}
	return err
}

// ClusterStatus describes the nodes as one of them sees them.
type ClusterStatus = pb.ClusterStatus

// Cluster describes the nodes. It needs no quorum.
func (c *Client) Cluster(ctx context.Context) (*ClusterStatus, error) {
	cluster, err := ask(ctx, c, pb.TlogfsClient.Cluster, &emptypb.Empty{})
	if err != nil {
		return nil, err
	}
	cluster.Subtree = pb.Unescape(cluster.Subtree)
	return cluster, nil
}

// DrainNode starts moving a node's replicas to the others. It is done when Cluster shows none left.
func (c *Client) DrainNode(ctx context.Context, name string) error {
	return c.changeNode(ctx, name, pb.ChangeNodeRequest_DRAIN)
}

// RemoveNode starts taking a node out of the cluster. It is done when Cluster no longer lists it.
func (c *Client) RemoveNode(ctx context.Context, name string) error {
	return c.changeNode(ctx, name, pb.ChangeNodeRequest_REMOVE)
}

// ResumeNode cancels a drain or a removal.
func (c *Client) ResumeNode(ctx context.Context, name string) error {
	return c.changeNode(ctx, name, pb.ChangeNodeRequest_RESUME)
}

func (c *Client) changeNode(ctx context.Context, name string, action pb.ChangeNodeRequest_Action) error {
	_, err := askOnce(ctx, c, pb.TlogfsClient.ChangeNode, &pb.ChangeNodeRequest{Name: pb.Escape(name), Action: action})
	return err
}
