// Package store defines the interface that archives need from a storage service: immutable objects under
// slash-separated keys.
package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
)

// Callers can test for these errors with errors.Is. Stores wrap them.
var (
	ErrNotFound = errors.New("not found")
	ErrDenied   = errors.New("access denied")
	ErrExists   = errors.New("already exists")
	ErrEscapes  = errors.New("outside the archive roots")
	ErrNoObject = errors.New("no such object") // the store exists but the object does not; ErrNotFound is for a missing store

	ErrUnsuitable = errors.New("the store cannot be used like this")
	ErrCold       = errors.New("the object is in Glacier or another cold tier; restore it with the store's own tools")
)

// Store is one archive root. Keys and directories are clean paths relative to
// it, and "." is the root itself. Methods are safe for concurrent use. They may
// outlive their context, so callers that must not wait use [Timed].
type Store interface {
	// Probe proves that objects can be put below dir, and leaves none there.
	Probe(ctx context.Context, dir string) error

	// Put creates an object atomically, and returns once the stored bytes are durable and verified. If the
	// key exists, Put keeps that object, makes sure that it is durable, and returns ErrExists. Several
	// concurrent Puts of one key may succeed, and which object remains is final only after a Sweep.
	Put(ctx context.Context, key string, data []byte) error

	// Get opens length > 0 bytes at offset, or as many of them as exist, and returns the size of the whole
	// object. The context also governs reads of the body.
	Get(ctx context.Context, key string, offset, length int64) (body io.ReadCloser, size int64, err error)

	// List names what is directly in dir, which need not exist.
	List(ctx context.Context, dir string) ([]Entry, error)

	// Sweep removes what interrupted Puts left in dir. Concurrent Puts in dir may fail.
	Sweep(ctx context.Context, dir string) error

	// Remove durably deletes an object, which need not exist.
	Remove(ctx context.Context, key string) error

	// RemoveDir deletes dir if it exists and is empty.
	RemoveDir(ctx context.Context, dir string) error

	io.Closer
}

// Entry is an object or a directory.
type Entry struct {
	Name  string
	IsDir bool
}

// TempPrefix begins the name of an upload in progress. The dot hides it from
// shell patterns, and from Hadoop's tools.
const TempPrefix = ".tlogfs-upload-"

// TempName returns a name that no other upload has.
func TempName() string { return TempPrefix + rand.Text() }

// ReadBack checks that stored delivers exactly data.
func ReadBack(stored io.Reader, data []byte) error {
	buffer := make([]byte, 256<<10)
	for {
		n, err := stored.Read(buffer)
		rest, same := bytes.CutPrefix(data, buffer[:n])
		switch ended := errors.Is(err, io.EOF); {
		case !same, ended && len(rest) > 0:
			return errors.New("the bytes read back differ from those written")
		case ended:
			return nil
		case err != nil:
			return err
		}
		data = rest
	}
}
