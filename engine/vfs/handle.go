package vfs

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/meta"
)

// OpenFlags are the flags of open(2) that matter here.
type OpenFlags struct {
	Read, Write, Append, Truncate, Exclusive bool
	// Execute marks the open that execve(2) makes.
	Execute bool
}

// Write is one write(2).
type Write struct {
	Data []byte
	// Append says that the descriptor has O_APPEND now, so that the write goes to the end whatever Offset is.
	// So does a write that continues from where the handle last wrote. Any other must be at the log's end.
	Append bool
	Offset uint64
	// Process tells apart those who share the handle, so that their unfinished lines do not mix.
	Process uint64
	UID     uint32
	// Sync waits for the commit even if the log is pipelined.
	Sync bool
	// Announced says that the kernel raises the inotify event for this write.
	Announced bool
	Tag       Tag
	// Retry says that an earlier attempt with the same tag may have been appended.
	Retry bool
	// Remote says that the mount can give this attempt up while it goes on. Such a write may fail with ErrSendAgain.
	Remote bool `cbor:"-"`
}

// LockType is what a lock allows.
type LockType uint8

// The types.
const (
	Unlocked LockType = iota
	Shared
	Exclusive
)

// Lock is a request of flock(2) or fcntl(2). Either kind covers the whole log.
type Lock struct {
	// Owner stands for an open file or, for most locks of fcntl(2), a process.
	Owner uint64
	Fcntl bool
	Type  LockType
}

// Handle is an open log or view. It is safe for concurrent use.
//
// Offsets in a log count from its first byte ever, trimmed or not. Those in a view count from the view's start.
type Handle interface {
	// Opened describes the log as it was when it was opened. After Resume it has only the id.
	Opened() *meta.Info
	// ReadAt gives io.EOF only at the end. A view that follows waits for a record until waiting ends.
	ReadAt(ctx, waiting context.Context, p []byte, offset uint64) (n int, err error)

	Write(ctx context.Context, w Write) error
	// CanStartWrite reports whether a write, of which only Append and Offset matter, may be made with StartWrite.
	CanStartWrite(w Write) bool
	// StartWrite is Write for a caller that has no goroutine for each write. It keeps the data, which must not be empty.
	// It calls beforeWait if it is about to block, and never blocks if that is nil. done may run on any goroutine, and must not block.
	StartWrite(w Write, beforeWait func(), done func(error))
	// Truncate succeeds only if the log ends at the offset.
	Truncate(ctx context.Context, offset uint64) error
	// Drain commits what the handle has buffered, before the log's attributes change.
	// An unfinished line goes on waiting for its newline, unless the change will close the log.
	Drain(ctx context.Context, closesLog bool)
	// Flush is one process closing a descriptor.
	Flush(ctx context.Context, process uint64) error
	Sync(ctx context.Context) error

	// Blocker returns the type of a lock that would keep this one from being taken.
	Blocker(ctx context.Context, l Lock) (LockType, error)
	// SetLock takes, converts or releases a lock. While another holds it, it waits until waiting ends or, if that is nil, fails with Conflict.
	SetLock(ctx, waiting context.Context, l Lock) error

	// Track calls save with the handle's state, now and whenever a call on any handle changes it, before that call returns.
	// Calls of save do not overlap, and it must not block. It is not called when only the progress changes.
	Track(save func(HandleState))
	// Progress is to be kept after each write, flush and sync.
	Progress() Progress
	// Abandon releases a handle that has been resumed elsewhere, or whose mount has vanished.
	// It appends no unfinished line and closes no log. Locks that have not been resumed are released.
	Abandon(ctx context.Context)

	// ClosesLog reports whether Close may close the log as well.
	ClosesLog() bool
	// Close syncs, and releases the handle and its locks.
	Close(ctx context.Context) error
}
