package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// ErrTimeout reports a store call that ran out of time.
var ErrTimeout = errors.New("the store did not finish")

// maxCalls bounds the concurrent calls to one store. A call that is stuck in the kernel, as on a dead NFS
// server, keeps counting after its timeout, so stuck calls cannot pile up.
const maxCalls = 64

// Timed returns a Store whose calls return when their context ends or after timeout, even if inner is stuck.
// The abandoned call may still be using the caller's buffer, so the caller must not reuse a buffer after an
// error.
func Timed(inner Store, timeout time.Duration) Store {
	return &timed{inner, timeout, make(chan struct{}, maxCalls)}
}

type timed struct {
	inner   Store
	timeout time.Duration
	calls   chan struct{}
}

func (t *timed) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, t.timeout, fmt.Errorf("%w within %v", ErrTimeout, t.timeout))
}

// await runs call on a new goroutine, and waits until it returns or ctx ends.
func await[T any](ctx context.Context, t *timed, call func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var none T
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	select {
	case t.calls <- struct{}{}:
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
	done := make(chan result, 1)
	go func() {
		value, err := call()
		<-t.calls
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		if r.err == nil || ctx.Err() == nil {
			return r.value, r.err
		}
	case <-ctx.Done():
	}
	return none, context.Cause(ctx)
}

func (t *timed) do(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := t.limit(ctx)
	defer cancel()
	_, err := await(ctx, t, func() (struct{}, error) { return struct{}{}, call(ctx) })
	return err
}

func (t *timed) Probe(ctx context.Context, dir string) error {
	return t.do(ctx, func(ctx context.Context) error { return t.inner.Probe(ctx, dir) })
}

func (t *timed) Put(ctx context.Context, key string, data []byte) error {
	return t.do(ctx, func(ctx context.Context) error { return t.inner.Put(ctx, key, data) })
}

func (t *timed) Sweep(ctx context.Context, dir string) error {
	return t.do(ctx, func(ctx context.Context) error { return t.inner.Sweep(ctx, dir) })
}

func (t *timed) Remove(ctx context.Context, key string) error {
	return t.do(ctx, func(ctx context.Context) error { return t.inner.Remove(ctx, key) })
}

func (t *timed) RemoveDir(ctx context.Context, dir string) error {
	return t.do(ctx, func(ctx context.Context) error { return t.inner.RemoveDir(ctx, dir) })
}

func (t *timed) List(ctx context.Context, dir string) ([]Entry, error) {
	ctx, cancel := t.limit(ctx)
	defer cancel()
	return await(ctx, t, func() ([]Entry, error) { return t.inner.List(ctx, dir) })
}

func (t *timed) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, int64, error) {
	ctx, cancel := t.limit(ctx)
	body, err := await(ctx, t, func() (*timedBody, error) {
		inner, size, err := t.inner.Get(ctx, key, offset, length)
		if err != nil {
			return nil, err
		}
		// This closes the body even if nobody is waiting for it any more.
		keep := context.AfterFunc(ctx, func() { _ = inner.Close() })
		return &timedBody{t, ctx, cancel, keep, inner, size}, nil
	})
	if err != nil {
		cancel()
		return nil, 0, err
	}
	return body, body.size, nil
}

func (t *timed) Close() error { return t.inner.Close() }

type timedBody struct {
	store  *timed
	ctx    context.Context
	cancel context.CancelFunc
	keep   func() bool // false once the context has closed inner
	inner  io.ReadCloser
	size   int64
}

// Read fills as much of p as it can, so that each buffer costs only one goroutine.
func (b *timedBody) Read(p []byte) (int, error) {
	return await(b.ctx, b.store, func() (filled int, err error) {
		for filled < len(p) && err == nil {
			var n int
			n, err = b.inner.Read(p[filled:])
			filled += n
		}
		return filled, err
	})
}

func (b *timedBody) Close() error {
	defer b.cancel()
	if !b.keep() {
		return nil
	}
	return b.inner.Close() // closing before cancel lets the store reuse its connection
}
