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
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

const (
	// attemptTimeout is how long the client waits for an answer before it fails over to another node.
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

// uncertain reports whether an error leaves the outcome of the request unknown.
func uncertain(err error) bool {
	return errors.Is(err, errcode.Unavailable) || errors.Is(err, errcode.Interrupted)
}

// retrier holds the state of a series of attempts, on one node after another, that has made no progress yet.
type retrier struct {
	client *Client
	node   *node
	began  time.Time
	pause  time.Duration
	// timeouts counts the attempts that timed out. Once every node has timed out the network may just be
	// slow, so the attempt timeout doubles with each such round.
	timeouts int
	// gaveUp holds the nodes that answered that they could not reach a quorum.
	gaveUp map[*node]bool
}

func (c *Client) newRetrier() retrier {
	return retrier{client: c, node: c.current.Load(), began: time.Now()}
}

// progressed restarts the client's timeout and the backoff.
func (r *retrier) progressed() {
	now := time.Now()
	if now.Sub(r.began) < attemptTimeout {
		r.timeouts = 0
	}
	r.began = now
	r.pause = 0
	r.gaveUp = nil
}

// timeout returns how long to wait for this attempt's answer.
func (r *retrier) timeout() time.Duration {
	timeout := time.Duration(1<<63 - 1)
	if r.client.timeout > 0 {
		timeout = r.client.timeout - time.Since(r.began)
	}
	if len(r.client.nodes) > 1 {
		timeout = min(timeout, attemptTimeout<<min(r.timeouts/len(r.client.nodes), 4))
	}
	return timeout
}

// failed handles the gRPC error of an attempt. If the call should be retried, it moves to the next node,
// backs off and returns nil. Otherwise it returns the error for the caller.
func (r *retrier) failed(ctx context.Context, rpcError error) error {
	c := r.client
	failed := r.node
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
		if r.gaveUp == nil {
			r.gaveUp = map[*node]bool{}
		}
		r.gaveUp[failed] = true
		if len(r.gaveUp) == len(c.nodes) && c.timeout > 0 {
			return err
		}
	}
	if code := status.Code(rpcError); code == codes.Canceled || code == codes.DeadlineExceeded {
		r.timeouts++
		err.Message = "timed out"
	}
	r.node = failed.next
	c.current.CompareAndSwap(failed, failed.next)
	if !backoff.Sleep(ctx, r.pause) {
		return interrupted(ctx)
	}
	// The first retry goes to another node, so it has no delay.
	r.pause = min(2*r.pause+time.Millisecond, maxPause)
	if r.timeout() <= 0 {
		return errcode.Unavailable.New("no answer for %v, last from %s: %v", c.timeout, failed.address, err)
	}
	return nil
}

// repeat calls try, which must be idempotent, until a node answers.
func (c *Client) repeat(ctx context.Context, try func(context.Context, *node) error) error {
	r := c.newRetrier()
	for {
		attempt, cancel := context.WithTimeout(ctx, r.timeout())
		err := try(attempt, r.node)
		cancel()
		if err == nil {
			return nil
		}
		if err := r.failed(ctx, err); err != nil {
			return err
		}
	}
}

type method[Request, Response any] func(pb.TlogfsClient, context.Context, Request, ...grpc.CallOption) (Response, error)

// ask makes an idempotent call, with retries.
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
		// A host may be confined to a subtree. Whatever else denies it the root denies the call that follows too.
		if refusal, answered := pb.FromStatus(err); answered && refusal.Code == errcode.Denied {
			return nil
		}
		return err
	})
	return found, err
}

// askOnce makes a call that is not idempotent, with no retry. After Unavailable it may or may not have taken
// effect.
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

// final converts the gRPC error of a call that will not be retried.
func final(ctx context.Context, rpcError error) error {
	err, _ := pb.FromStatus(rpcError)
	switch {
	case !uncertain(err):
		return err
	case ctx.Err() != nil:
		return interrupted(ctx)
	}
	return errcode.Unavailable.New("%s", err.Message) // the caller's context is live, so the error must not be Interrupted
}
