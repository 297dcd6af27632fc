package engine

import (
	"context"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// Engine is one running node. It is safe for concurrent use.
type Engine struct{ node *node.Node }

// Open recovers the node's data and starts it. A node with an empty data
// directory and peers waits, for as long as ctx lasts, to enter the cluster.
func Open(ctx context.Context, config Config) (*Engine, error) {
	complete, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	n, err := node.Open(ctx, complete)
	if err != nil {
		return nil, err
	}
	return &Engine{n}, nil
}

// Close commits what pipelined writers have queued, hands off leadership and stops the node.
func (e *Engine) Close() error { return e.node.Close() }

// Ready waits, for as long as ctx lasts, until the node has reached a quorum and has the whole catalogue.
// If the cluster version is about to rise, as in a new cluster, it waits for that too.
func (e *Engine) Ready(ctx context.Context) error {
	if err := e.node.Router.Ready(ctx); err != nil {
		return err
	}
	e.node.Versions.AwaitRise(ctx)
	return nil
}

// Done is closed when the node has stopped working, because it was closed, its disk failed or the cluster removed it.
func (e *Engine) Done() <-chan struct{} { return e.node.Life.Done() }

// Err says why Done is closed, and is nil until then.
func (e *Engine) Err() error { return context.Cause(e.node.Life) }

// Now is the cluster's time, by which records are stamped and expire.
func (e *Engine) Now() time.Time { return e.node.Host.Now() }

// Session returns a session of the operator: the user who runs this process.
// The operator owns the top directory, manages nodes and may lift protect.
func (e *Engine) Session() *Session { return &Session{e.node, e.node.Config.Operator} }

// SessionAs returns a session of any user, for a program that serves others. As on a mount, user 0 is root.
// groups may be nil, and is otherwise called for the user's supplementary groups when they matter.
func (e *Engine) SessionAs(uid, gid uint32, groups func() []uint32) *Session {
	return &Session{e.node, meta.Caller{UID: uid, GID: gid, LoadGroups: groups}}
}

// FileSystem returns the tree in terms of system calls, which is what package fs mounts.
func (e *Engine) FileSystem() vfs.FileSystem { return e.node.FileSystem }
