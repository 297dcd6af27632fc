package client

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

const (
	// A node that has not answered for this long is left for another, if there is one.
	attemptTimeout = 4 * time.Second
	maxPause       = 200 * time.Millisecond
)

var errClientClosed = errcode.Interrupted.New("the client has been closed")

// interrupted is the error of a call whose context has ended. It wraps the context's error too.
func interrupted(ctx context.Context) error {
	return contextError{errcode.Interrupted.New("gave up: %v", context.Cause(ctx)), ctx.Err()}
}

type contextError struct{ coded, cause error }

func (e contextError) Error() string   { return e.coded.Error() }
func (e contextError) Unwrap() []error { return []error{e.coded, e.cause} }

// uncertain reports whether an error leaves open what became of the request.
func uncertain(err error) bool {
	return errors.Is(err, errcode.Unavailable) || errors.Is(err, errcode.Interrupted)
}

// trial is a series of attempts, from node to node, that has made no progress yet.
type trial struct {
	client *Client
	node   *node
	began  time.Time
	pause  time.Duration
	// timeouts counts the attempts that got no answer in time. When every node has had one, the link may be slow.
	timeouts int
	// gaveUp holds the nodes that have themselves waited for a quorum in vain.
	gaveUp map[*node]bool
}

func (c *Client) newTrial() trial {
	return trial{client: c, node: c.current.Load(), began: time.Now()}
}

func (t *trial) progressed() {
	now := time.Now()
	if now.Sub(t.began) < attemptTimeout {
		t.timeouts = 0
	}
	t.began, t.pause, t.gaveUp = now, 0, nil
}

// patience is how long to wait for this attempt's answer.
func (t *trial) patience() time.Duration {
	patience := time.Duration(1<<63 - 1)
	if t.client.timeout > 0 {
		patience = t.client.timeout - time.Since(t.began)
	}
	if len(t.client.nodes) > 1 {
		patience = min(patience, attemptTimeout<<min(t.timeouts/len(t.client.nodes), 4))
	}
	return patience
}

// failed takes gRPC's error for an attempt. It returns nil if another should follow, and else the caller's error.
func (t *trial) failed(ctx context.Context, rpcError error) error {
	c, failed := t.client, t.node
	err, answered := failed.explain(rpcError)
	switch {
	case answered && !uncertain(err):
		return err
	case ctx.Err() != nil:
		return interrupted(ctx)
	case c.ctx.Err() != nil:
		return errClientClosed
	case !uncertain(err):
		return err
	case answered && err.Code == errcode.Unavailable:
		if t.gaveUp == nil {
			t.gaveUp = map[*node]bool{}
		}
		if t.gaveUp[failed] = true; len(t.gaveUp) == len(c.nodes) && c.timeout > 0 {
			return err
		}
	}
	if code := status.Code(rpcError); code == codes.Canceled || code == codes.DeadlineExceeded {
		t.timeouts, err.Message = t.timeouts+1, "timed out"
	}
	t.node = failed.next
	c.current.CompareAndSwap(failed, failed.next)
	select {
	case <-time.After(t.pause):
	case <-ctx.Done():
		return interrupted(ctx)
	}
	if t.pause = min(2*t.pause+time.Millisecond, maxPause); t.patience() <= 0 {
		return errcode.Unavailable.New("no answer for %v, last from %s: %v", c.timeout, failed.address, err)
	}
	return nil
}

// repeat calls try, which must be safe to repeat, until a node answers.
func (c *Client) repeat(ctx context.Context, try func(context.Context, *node) error) error {
	for t := c.newTrial(); ; {
		attempt, cancel := context.WithTimeout(ctx, t.patience())
		err := try(attempt, t.node)
		if cancel(); err == nil {
			return nil
		}
		if err := t.failed(ctx, err); err != nil {
			return err
		}
	}
}

type method[Request, Response any] func(pb.TlogfsClient, context.Context, Request, ...grpc.CallOption) (Response, error)

// ask makes a call that is safe to repeat.
func ask[Request, Response any](ctx context.Context, c *Client, call method[Request, Response], request Request) (response Response, err error) {
	err = c.repeat(ctx, func(ctx context.Context, n *node) (err error) {
		response, err = call(n.rpc, ctx, request)
		return err
	})
	return response, err
}

// healthy returns a node that has just reached a quorum.
func (c *Client) healthy(ctx context.Context) (found *node, err error) {
	err = c.repeat(ctx, func(ctx context.Context, n *node) (err error) {
		found = n
		_, err = n.rpc.Stat(ctx, &pb.StatRequest{})
		return err
	})
	return found, err
}

// askOnce makes a call that is not safe to repeat. After Unavailable it may or may not have taken effect.
func askOnce[Request, Response any](ctx context.Context, c *Client, call method[Request, Response], request Request) (response Response, err error) {
	n, err := c.healthy(ctx)
	if err != nil {
		return response, err
	}
	attempt, cancel := ctx, func() {}
	if c.timeout > 0 {
		attempt, cancel = context.WithTimeout(ctx, c.timeout)
	}
	defer cancel()
	if response, err = call(n.rpc, attempt, request); err != nil {
		return response, final(ctx, err)
	}
	return response, nil
}

// final is the caller's error for a call that will not be repeated.
func final(ctx context.Context, rpcError error) error {
	err, _ := pb.FromStatus(rpcError)
	switch {
	case !uncertain(err):
		return err
	case ctx.Err() != nil:
		return interrupted(ctx)
	}
	return errcode.Unavailable.New("%s", err.Message) // if anything was interrupted, it was not the caller
}
