package fetcher

import (
	"context"
	"errors"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	maxOpenArchives   = 64
	archiveCacheBytes = 48 << 20
)

// Archives keeps the most recently read archives open. It is safe for concurrent use.
type Archives struct {
	roots   *archive.Roots
	cache   *archive.Cache
	readers *lru.Cache[tlog.ID, *archive.Reader]
}

// NewArchives opens archives below some roots.
func NewArchives(roots *archive.Roots) *Archives {
	readers, _ := lru.New[tlog.ID, *archive.Reader](maxOpenArchives) // It fails only for a size below 1.
	return &Archives{roots, archive.NewCache(archiveCacheBytes), readers}
}

// Check proves that this node can read the manifest of an archived log.
func (a *Archives) Check(ctx context.Context, log tlog.ID, state *logstate.State) error {
	_, err := a.open(ctx, log, state)
	return err
}

// Forget closes the archive of a log that is no longer here.
func (a *Archives) Forget(log tlog.ID) { a.readers.Remove(log) }

func (a *Archives) isOpen(log tlog.ID) bool { return a.readers.Contains(log) }

func (a *Archives) open(ctx context.Context, log tlog.ID, state *logstate.State) (*archive.Reader, error) {
	if reader, ok := a.readers.Get(log); ok {
		return reader, nil
	}
	job := state.ArchiveJob()
	at, err := a.roots.Resolve(job.URL)
	if err != nil {
		return nil, err
	}
	reader, err := archive.Open(ctx, at, job.Manifest, a.cache)
	if err == nil {
		a.readers.Add(log, reader)
	}
	return reader, err
}

func (a *Archives) read(ctx context.Context, q rpc.Query, state *logstate.State) (reply rpc.Reply, err error) {
	if err := state.CheckStart(q.Seek); err != nil { // The archive would answer with its first record.
		return reply, err
	}
	reader, err := a.open(ctx, q.Log, state)
	if err == nil {
		reply.Runs, err = reader.Read(ctx, q.Seek, q.MaxBytes)
	}
	switch {
	case errors.Is(err, archive.ErrDamaged) || err == nil && len(reply.Runs) == 0:
		return reply, errcode.Damaged.New("cannot read the archive: %v", err)
	case err != nil:
		return reply, errcode.Unavailable.New("cannot read the archive: %v", err)
	}
	return reply, nil
}
