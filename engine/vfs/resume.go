package vfs

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// A mount outlives the process that serves its handles: its own daemon, or the node that a client mount calls. The mount
// keeps the state of each handle, resumes the handle from that, and repeats the calls that had no answer as retries.

// Tag makes a write take effect once, however often it is retried. The zero value is no tag.
type Tag struct {
	// Slot stands for one open handle in the whole cluster. Logs remember slots, so a mount uses few and reuses them.
	Slot uint64
	// Sequence rises with each write in the slot. A write is made only after the one before it has returned.
	Sequence uint64
}

// ErrSendAgain refuses a remote write that would have passed over a log in which its retry may be. Nothing was appended, and the
// handle has moved past that log. A mount that still waits for the answer has made no retry, and sends the write again.
var ErrSendAgain = errcode.Conflict.New("the handle has followed its log; send the write again")

// Attempt identifies a call other than a write. It travels in the call's context.
type Attempt struct {
	// Token is the same in each attempt at a creation, and differs from that of any other.
	Token uint64
	// Subject is the file that the caller means to remove or rename. If another has its name, the call fails with Deleted.
	Subject tlog.ID
	// Retry says that an earlier attempt may have taken effect.
	Retry bool
}

type attemptKey struct{}

// WithAttempt returns a context that carries an attempt.
func WithAttempt(ctx context.Context, a Attempt) context.Context {
	return context.WithValue(ctx, attemptKey{}, a)
}

// AttemptOf returns the attempt that a context carries, or the zero value.
func AttemptOf(ctx context.Context) Attempt {
	a, _ := ctx.Value(attemptKey{}).(Attempt)
	return a
}

// HandleState is what FileSystem.Resume needs. A mount keeps it as it is given, and updates only Progress.
type HandleState struct {
	Ref    Ref
	Flags  OpenFlags
	Caller meta.Caller
	// PID is the caller's, which a Caller does not encode.
	PID    uint32        `cbor:",omitempty"`
	Writer *WriterState  `cbor:",omitempty"`
	View   *ViewPosition `cbor:",omitempty"`
	Locks  []HeldLock    `cbor:",omitempty"`
	// Held is the first record that a reader of the log itself holds against trimming.
	Held     uint64 `cbor:",omitempty"`
	Progress Progress
	// LastWrite is set by the mount, for Resume. It is the sequence of the last write that may have reached the handle.
	LastWrite uint64 `cbor:",omitempty"`
	// Remote is set by a client mount, which has the handle abandoned there once it has been resumed.
	Remote *RemoteHandle `cbor:",omitempty"`
	// Recheck is set by a node that does not trust the state's sender to have opened the file.
	// That node must itself clear Writer.Created and Writer.ClosesLog, unless the caller owns the log.
	Recheck bool `cbor:"-"`
}

// RemoteHandle is a handle of a client mount, as the node that serves it knows it.
type RemoteHandle struct {
	Node   string
	Number uint64
}

// Progress is the part of a handle's state that changes with each write.
type Progress struct {
	// ContinueAt is the offset at which a write continues the last one.
	ContinueAt uint64
	// Pipelined is the sequence of the last write, if that has returned and may not have committed. Otherwise it is 0.
	Pipelined uint64
}

// WriterState is the state of a handle that writes.
type WriterState struct {
	// Target is the log that takes its appends, which rotation and deletion may have made another than it opened.
	Target, Lineage tlog.ID
	// Name is the name that was opened.
	Name               meta.Name
	Created, ClosesLog bool `cbor:",omitempty"`
	// Stream is the name under which the log knows the handle's unfinished line.
	Stream uint64
	// Tagged says that the cluster version lets the handle's writes have tags.
	Tagged bool
	// Since is a record of Target that the handle has appended nothing before.
	Since uint64
	// Slot is that of the handle's tags, once a write has been pipelined.
	Slot uint64 `cbor:",omitempty"`
	// ByLine is the framing that the handle last knew, which a log that has been deleted can no longer tell it.
	ByLine bool `cbor:",omitempty"`
	// Lines are unfinished, and wait for their newlines. They include the write whose sequence is Framed.
	Lines  []Write `cbor:",omitempty"`
	Framed uint64  `cbor:",omitempty"`
	// Volatile says that the handle has accepted bytes which are neither committed nor in Lines.
	Volatile bool `cbor:",omitempty"`
	// Unsaved are the processes whose unfinished lines are among those bytes, so that each hears of a loss when it closes.
	Unsaved []uint64 `cbor:",omitempty"`
}

// ViewPosition is a place in a view at or before the next byte to be read.
type ViewPosition struct {
	// Origin is where the view starts, once it has a record.
	Origin *tlog.Position `cbor:",omitempty"`
	// Seek finds the place in the log, and Offset is the same place in the view.
	Seek   tlog.Seek
	Offset uint64
}

// HeldLock is a lock that was taken through a handle. Node, Boot and Number identify it in its log.
type HeldLock struct {
	Lock
	Node         uint32
	Boot, Number uint64
}
