// Package exporter copies a whole tree to a backup, on the node that is asked to.
//
// An export has no replicated state. It lasts as long as its call, and the next one learns from the store what is there.
// The package has no lock.
package exporter

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/backup"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/archiver"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	maxExports = 4
	// memoryBytes is shared by all the copies of a node's exports. It allows two large ones.
	memoryBytes = 2 * largeCopyBytes

	defaultPieceBytes = 256 << 20
)

// Router reaches the leaders of the catalogue and of logs.
type Router interface {
	SyncCatalog(ctx context.Context) error
	StateAtOpen(ctx context.Context, log tlog.ID) (*logstate.State, error)
}

// Versions refuses what the cluster is too old for.
type Versions interface {
	Require(ctx context.Context, version uint32, feature string) error
}

// Config sets up an Exporter.
type Config struct {
	Cluster  string
	Catalog  *catalog.Catalog
	Router   Router
	Series   *series.Service
	Fetcher  *fetcher.Fetcher
	Archiver *archiver.Archiver
	Versions Versions
}

// Exporter runs a node's exports of trees.
type Exporter struct {
	Config
	// PieceBytes is about the size of the largest piece, which is the most of a log that an interrupted export sends again.
	PieceBytes uint64

	running, memory *semaphore.Weighted
}

// New returns an exporter.
func New(config Config) *Exporter {
	return &Exporter{config, defaultPieceBytes, semaphore.NewWeighted(maxExports), semaphore.NewWeighted(memoryBytes)}
}

// Progress counts the bytes of records that an export has to copy. It may be read while the export runs.
type Progress struct{ Copied, Total atomic.Uint64 }

// Result describes a finished export.
type Result struct {
	URL      string
	Snapshot uint64
	Logs     int
	// Omitted says why each file that is left out could not be exported.
	Omitted []string
}

// Export adds the present state of a directory, which the caller must own, to its backup below a URL.
func (e *Exporter) Export(ctx context.Context, c meta.Caller, dir tlog.ID, url string, progress *Progress) (Result, error) {
	c = c.Resolved()
	top, err := e.Catalog.Directory(c, dir, meta.Read|meta.Search)
	if err == nil {
		err = top.Attrs.RequireOwner(c)
	}
	if err == nil {
		err = e.Versions.Require(ctx, 2, "exporting a directory")
	}
	if err != nil {
		return Result{}, err
	}
	if !e.running.TryAcquire(1) {
		return Result{}, errcode.Busy.New("this node is exporting %d directories already", maxExports)
	}
	defer e.running.Release(1)
	destination, err := e.Archiver.Destination(ctx, url)
	if err != nil {
		return Result{}, err
	}
	result, err := e.export(ctx, c, dir, backup.For(destination, e.Cluster, uint64(dir), c.UID), progress)
	if _, coded := errors.AsType[*errcode.Error](err); err != nil && !coded {
		err = archiver.WithCode(err)
	}
	return result, err
}

func (e *Exporter) export(ctx context.Context, c meta.Caller, dir tlog.ID, to backup.Backup, progress *Progress) (Result, error) {
	last, err := to.Read(ctx, 0)
	switch {
	case errors.Is(err, archive.ErrNotFound), errors.Is(err, archive.ErrDamaged): // The pieces themselves say what they hold.
		last = &backup.Snapshot{}
	case err != nil:
		return Result{}, err
	}
	path, _ := e.Catalog.Path(dir)
	s := &backup.Snapshot{Header: backup.Header{Cluster: e.Cluster, Path: backup.Text(path), Time: time.Now().UTC()}, Number: last.Number + 1}
	pointers, err := (&survey{Exporter: e, caller: c, states: map[tlog.ID]*logstate.State{}}).take(ctx, dir, s)
	if err != nil {
		return Result{}, err
	}
	if err := (&copier{Exporter: e, caller: c, to: to, progress: progress}).copyAll(ctx, s, last); err != nil {
		return Result{}, err
	}
	pointers.attachTo(s)
	if slices.Equal(s.Omitted, last.Omitted) && reflect.DeepEqual(s.Files, last.Files) {
		s = last
	} else if err := to.Write(ctx, s); err != nil {
		return Result{}, err
	}
	return describe(to, s), nil
}

func describe(b backup.Backup, s *backup.Snapshot) Result {
	result := Result{URL: b.String(), Snapshot: s.Number}
	for i := range s.Files {
		if s.Files[i].Log != nil {
			result.Logs++
		}
	}
	for _, why := range s.Omitted {
		result.Omitted = append(result.Omitted, string(why))
	}
	return result
}
