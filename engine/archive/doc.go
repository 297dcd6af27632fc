// Package archive copies logs to stores and reads them back from there.
//
// A root is a place that the operator allows archives in, and a location is a
// directory at or below one. An archive is a location that holds the records
// of one log:
//
//	manifest.json     describes the log and lists the pages; written last
//	index             pages, each of which lists up to 1,024 parts
//	0000000000.zst    a part: a head that lists its chunks, then the chunks
//	0000000001.zst    ...
//
// A chunk is about 1 MiB of whole records and is the unit of compression, checking and caching. Each of the
// three lists is made of spans, which say where a range of the log ends and where its bytes are stored. Chunk
// and part boundaries depend only on the records, so any number of nodes may write one archive at once.
//
// A sealed archive's manifest also has SHA-256s of the records, and a link to the archive before it in its series.
// docs/archive-format.md specifies the format.
//
// # Lock order
//
// Cache.mu and streams.mu are both leaves: no other lock is taken, and no I/O is done, while either is held.
package archive

import (
	"errors"

	"github.com/tlogfs/tlogfs/engine/archive/store"
)

// Callers can test for these errors with errors.Is. They are returned wrapped, with their cause.
var (
	ErrBadURL       = errors.New("bad archive URL")
	ErrOutsideRoots = store.ErrEscapes
	ErrDamaged      = errors.New("damaged archive")
	ErrForeign      = errors.New("the archive of another log")
	ErrVersion      = errors.New("unknown archive format version")
	ErrNotFound     = store.ErrNotFound // no such bucket, or no finished archive
	ErrDenied       = store.ErrDenied
	ErrUnsuitable   = store.ErrUnsuitable
	ErrTimeout      = store.ErrTimeout
)
