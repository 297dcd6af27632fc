// Package restore makes logs from archives, and trees from backups.
//
// It reads the store itself and writes through the API, so it can do only what its user may do in both.
// The one lock, that of a tree's report, is a leaf.
package restore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/tlogfs/tlogfs/engine/api"
	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	partialPrefix = ".restoring-"
	readBytes     = 1 << 20
)

// Progress is told how many more bytes of records are in place. It may be called from several goroutines.
type Progress func(moreBytes uint64)

// Log makes a closed log from an archive. The log has another name until it is whole.
func Log(ctx context.Context, from *archive.Reader, node *client.Client, to string, progress Progress) error {
	if _, err := node.Path(to).Lstat(ctx); !errors.Is(err, errcode.NotFound) {
		return cmp.Or(err, errcode.Exists.New("it exists already"))
	}
	dir, _ := path.Split(strings.TrimRight(to, "/"))
	d := from.Description()
	partialPath := dir + partialPrefix + rand.Text()
	partial := node.Path(partialPath)
	info, err := partial.CreateAt(ctx, 0o600, d.First.Record, d.First.Offset)
	if err != nil {
		return err
	}
	log := node.ID(info.Id)
	err = fill(ctx, log, d.End.Record, func(w *client.Writer) error { return send(ctx, from, w, d.First.Record, d.End.Record, progress) })
	if err == nil {
		// As with tar, only a user who may give files away restores the owner.
		err = except(log.SetAttr(ctx, client.Attrs{UID: &d.UID, GID: &d.GID}), errcode.NotPermitted)
	}
	if err == nil {
		err = partial.Rename(ctx, to, false)
	}
	if err == nil {
		// Only now is it closed, so that archive-on-close records the log's own name.
		return closeWithMode(context.WithoutCancel(ctx), log, d.Mode)
	}
	if failure := partial.Remove(context.WithoutCancel(ctx)); failure != nil && !errors.Is(failure, errcode.NotFound) {
		return fmt.Errorf("%w\n%q is left behind: %s", err, partialPath, failure.Error())
	}
	return err
}

// fill has write append to a log, and checks that the log then ends where it should.
func fill(ctx context.Context, log client.File, end uint64, write func(*client.Writer) error) error {
	writer, err := log.OpenWriter(ctx, client.WriterOptions{})
	if err != nil {
		return err
	}
	// The writer must be gone, even after an interrupt, for the log to be deleted.
	if err := cmp.Or(write(writer), writer.Close(context.WithoutCancel(ctx))); err != nil {
		return err
	}
	if info, err := log.Stat(ctx); err != nil || info.Next != end {
		return cmp.Or(err, errcode.NotAtEnd.New("the log ends at record %d, and its copy at %d", info.GetNext(), end))
	}
	return nil
}

// send queues the records of an archive from next up to end.
func send(ctx context.Context, from *archive.Reader, to *client.Writer, next, end uint64, progress Progress) error {
	for next < end {
		runs, err := from.Read(ctx, tlog.AtRecord(next), readBytes)
		if err != nil || len(runs) == 0 {
			return err
		}
		for runs[len(runs)-1].Start.Record >= end {
			runs = runs[:len(runs)-1]
		}
		last := &runs[len(runs)-1]
		if last.End().Record > end {
			*last, _ = last.Cut(end - last.Start.Record)
		}
		if err := to.SendCopy(ctx, api.PackRuns(runs)); err != nil {
			return err
		}
		next = last.End().Record
		progress(last.End().Offset - runs[0].Start.Offset)
	}
	return nil
}

// closeWithMode closes a log by giving it a mode with no write bit.
func closeWithMode(ctx context.Context, log client.File, mode uint32) error {
	if err := log.SetAttr(ctx, client.Attrs{Mode: new(mode & 0o777 &^ meta.WriteBits)}); err != nil {
		return fmt.Errorf("it is whole, but could not be closed: %w", err)
	}
	return nil
}
