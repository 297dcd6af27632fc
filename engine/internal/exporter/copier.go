package exporter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/backup"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	logsInFlight = 8
	// A copy takes about this much memory, and as much again as it has records, up to largeCopyBytes.
	smallCopyBytes = 4 << 20
	largeCopyBytes = 48 << 20
	// Only retain.max-bytes trims a log under its copy. After this many tries the store is too slow for that log.
	maxTries = 3
)

// copier stores the records of a snapshot's logs that the backup lacks.
type copier struct {
	*Exporter
	caller   meta.Caller
	to       backup.Backup
	progress *Progress
}

// copyAll gives each log of a snapshot its pieces. It takes out the logs that have been deleted since, or cannot be read.
func (c *copier) copyAll(ctx context.Context, s, last *backup.Snapshot) error {
	ranges, err := c.to.Ranges(ctx)
	if err != nil {
		return err
	}
	known := map[uint64][]backup.Piece{}
	for _, f := range last.Files {
		if f.Log != nil {
			known[f.Log.ID] = f.Log.Pieces
		}
	}
	copies := make([]*logCopy, len(s.Files))
	for i := range s.Files {
		if log := s.Files[i].Log; log != nil {
			copies[i] = c.newLogCopy(&s.Files[i], known[log.ID], ranges[log.ID])
		}
	}
	failures := make([]error, len(s.Files))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(logsInFlight)
	for i, one := range copies {
		if one == nil || groupCtx.Err() != nil {
			continue
		}
		group.Go(func() error {
			failures[i] = one.run(groupCtx)
			if err := failures[i]; err != nil && !errors.Is(err, errcode.Deleted) && !errors.Is(err, errcode.Damaged) && !errors.Is(err, errcode.Trimmed) {
				return about(string(one.file.Path), err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	var kept []backup.File
	for i, f := range s.Files {
		if failures[i] == nil {
			kept = append(kept, f)
		} else if !errors.Is(failures[i], errcode.Deleted) {
			omit(s, string(f.Path), failures[i])
		}
	}
	s.Files = kept
	return ctx.Err()
}

// logCopy finds or makes the pieces of one log, in order.
type logCopy struct {
	*copier
	file *backup.File
	log  *backup.Log
	// stored has the ranges that have a directory, and finished those that the last snapshot lists.
	stored   []backup.Range
	finished map[backup.Range]backup.Piece
	next     tlog.Position
}

func (c *copier) newLogCopy(f *backup.File, known []backup.Piece, stored []backup.Range) *logCopy {
	l := &logCopy{copier: c, file: f, log: f.Log, stored: stored, finished: map[backup.Range]backup.Piece{}}
	l.next = tlog.Position{Record: f.Log.First, Offset: f.Log.FirstOffset}
	there := map[backup.Range]bool{}
	for _, r := range stored {
		there[r] = true
	}
	for _, p := range known {
		l.finished[p.Range] = p
		if there[p.Range] && l.wants(p.Range) {
			l.add(p)
		}
	}
	c.progress.Total.Add(l.log.EndOffset - min(l.next.Offset, l.log.EndOffset))
	return l
}

// wants reports whether a range has the next record of the log.
func (l *logCopy) wants(r backup.Range) bool {
	return r.First <= l.next.Record && l.next.Record < min(r.End, l.log.End)
}

func (l *logCopy) add(p backup.Piece) {
	l.log.Pieces = append(l.log.Pieces, p)
	l.next = tlog.Position{Record: p.End, Offset: p.EndOffset}
}

func (l *logCopy) run(ctx context.Context) (err error) {
	for tries := 0; l.next.Record < l.log.End && tries < maxTries; tries++ {
		if err = l.try(ctx); !errors.Is(err, errcode.Trimmed) {
			break
		}
	}
	return err
}

func (l *logCopy) try(ctx context.Context) error {
	cursor, err := l.Fetcher.OpenAllowed(ctx, l.caller, tlog.ID(l.log.ID), false)
	if err != nil {
		return err
	}
	defer cursor.Close()
	if first := cursor.State().First; first.Record > l.next.Record { // The log has been trimmed since the survey.
		l.next, l.log.Pieces = first, nil
		l.log.First, l.log.FirstOffset = first.Record, first.Offset
		l.log.End, l.log.EndOffset = max(l.log.End, first.Record), max(l.log.EndOffset, first.Offset)
	}
	for l.next.Record < l.log.End {
		cursor.Hold(l.next.Record)
		piece, found, err := l.findStored(ctx)
		if err == nil && found {
			l.progress.Total.Add(l.next.Offset - min(piece.EndOffset, l.log.EndOffset)) // This wraps round, and so subtracts.
		} else if err == nil {
			piece, err = l.makePiece(ctx, cursor)
		}
		if err != nil {
			return err
		}
		l.add(piece)
	}
	return nil
}

// findStored returns a finished piece with the next record, such as an interrupted export leaves.
func (l *logCopy) findStored(ctx context.Context) (_ backup.Piece, found bool, _ error) {
	for _, r := range slices.Backward(l.stored) {
		if !l.wants(r) {
			continue
		}
		if known, listed := l.finished[r]; listed {
			return known, true, nil
		}
		a, err := archive.Describe(ctx, l.to.Locate(l.log.ID, r))
		if errors.Is(err, archive.ErrNotFound) {
			continue
		}
		if err == nil && (a.Cluster != l.Cluster || a.Log != l.log.ID || a.First.Record != r.First || a.End.Record != r.End) {
			err = fmt.Errorf("%w at %v: another archive has taken its place", archive.ErrDamaged, a.Location)
		}
		return pieceOf(a.Summary), err == nil, err
	}
	return backup.Piece{}, false, nil
}

func pieceOf(a archive.Summary) backup.Piece {
	return backup.Piece{Range: backup.Range{First: a.First.Record, End: a.End.Record}, EndOffset: a.End.Offset, Manifest: a.Manifest}
}

// chooseEnd returns where the next piece is to end. An unfinished one is taken up again, so that it leaves no remains.
func (l *logCopy) chooseEnd(ctx context.Context, cursor *fetcher.Cursor) (tlog.Position, error) {
	for _, r := range l.stored {
		if r.First == l.next.Record && r.End <= l.log.End {
			return cursor.Locate(ctx, tlog.AtRecord(r.End))
		}
	}
	if l.log.EndOffset-l.next.Offset > l.PieceBytes+tlog.MaxRecordBytes {
		return cursor.Locate(ctx, tlog.AtOffset(l.next.Offset+l.PieceBytes+tlog.MaxRecordBytes))
	}
	return tlog.Position{Record: l.log.End, Offset: l.log.EndOffset}, nil
}

func (l *logCopy) makePiece(ctx context.Context, cursor *fetcher.Cursor) (backup.Piece, error) {
	end, err := l.chooseEnd(ctx, cursor)
	if err != nil {
		return backup.Piece{}, err
	}
	weight := int64(min(smallCopyBytes+end.Offset-l.next.Offset, largeCopyBytes))
	if err := l.memory.Acquire(ctx, weight); err != nil {
		return backup.Piece{}, err
	}
	defer l.memory.Release(weight)
	defer cursor.FreeChunk()
	f := l.file
	d := archive.Description{Cluster: l.Cluster, Log: l.log.ID, Path: string(f.Path), Mode: f.Mode, UID: f.UID, GID: f.GID, First: l.next, End: end, Sealed: true}
	read := func(ctx context.Context, record uint64) ([]tlog.Run, error) {
		cursor.NoteRead()
		return cursor.Read(ctx, tlog.AtRecord(record))
	}
	counted := l.next.Offset
	count := func(p archive.Progress) error {
		l.progress.Copied.Add(p.Next.Offset - counted)
		counted = p.Next.Offset
		return nil
	}
	made, err := archive.Copy(ctx, l.to.Locate(l.log.ID, backup.Range{First: l.next.Record, End: end.Record}), d, archive.Progress{}, read, count)
	return pieceOf(made), err
}
