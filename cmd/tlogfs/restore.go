package main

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

type restoreCommand struct {
	URL  string `arg:"" help:"An archive, or a place with exactly one below it. It is read by this command, with your credentials."`
	Path string `arg:"" help:"The log to make."`
	remote
}

func (c *restoreCommand) Help() string {
	return "The records keep their numbers, times and writers, and the log ends closed. " +
		"It is filled under a name that begins with .restoring- and gets its own only when it is whole."
}

func (c *restoreCommand) Run(ctx context.Context) error {
	return withArchive(ctx, c.URL, func(reader *archive.Reader) error {
		typed := c.Path
		return c.with(ctx, func(node *client.Client) error { return about(typed, restore(ctx, reader, node, c.Path)) }, &c.Path)
	})
}

func restore(ctx context.Context, from *archive.Reader, node *client.Client, to string) error {
	if _, err := node.Path(to).Lstat(ctx); !errors.Is(err, errcode.NotFound) {
		return cmp.Or(err, errcode.Exists.New("it exists already"))
	}
	dir, _ := path.Split(strings.TrimRight(to, "/"))
	d := from.Description()
	partialPath := dir + ".restoring-" + rand.Text()
	partial := node.Path(partialPath)
	info, err := partial.CreateAt(ctx, 0o600, d.First.Record, d.First.Offset)
	if err != nil {
		return err
	}
	if err = fill(ctx, from, node.ID(info.Id)); err == nil {
		err = partial.Rename(ctx, to, false)
	}
	if err == nil {
		// Only now is it closed, so that archive-on-close records the log's own name.
		return seal(context.WithoutCancel(ctx), node.ID(info.Id), d.Mode)
	}
	if failure := partial.Remove(context.WithoutCancel(ctx)); failure != nil && !errors.Is(failure, errcode.NotFound) {
		return fmt.Errorf("%w\n%s is left behind: %s", err, shown(partialPath), failure.Error())
	}
	return err
}

func fill(ctx context.Context, from *archive.Reader, log client.File) error {
	writer, err := log.OpenWriter(ctx, client.WriterOptions{})
	if err != nil {
		return err
	}
	d := from.Description()
	bar := progress{description: "restoring", bytes: true}
	defer bar.clear()
	err = readArchive(ctx, from, tlog.AtRecord(d.First.Record), func(runs []tlog.Run) (bool, error) {
		bar.set(runs[0].Start.Offset-d.First.Offset, d.Bytes())
		return true, writer.SendCopy(ctx, api.PackRuns(runs))
	})
	// The writer must be gone, even after an interrupt, for the log to be deleted.
	if err = cmp.Or(err, writer.Close(context.WithoutCancel(ctx))); err != nil {
		return err
	}
	if info, err := log.Stat(ctx); err != nil || info.Next != d.End.Record {
		return cmp.Or(err, errcode.NotAtEnd.New("the log ends at record %d, and the archive at %d", info.GetNext(), d.End.Record))
	}
	// As with tar, only a user who may give files away restores the owner.
	if err := log.SetAttr(ctx, client.Attrs{UID: &d.UID, GID: &d.GID}); !errors.Is(err, errcode.NotPermitted) {
		return err
	}
	return nil
}

// seal closes the log by giving it a mode with no write bit.
func seal(ctx context.Context, log client.File, mode uint32) error {
	if err := log.SetAttr(ctx, client.Attrs{Mode: new(mode & 0o777 &^ meta.WriteBits)}); err != nil {
		return fmt.Errorf("it is whole, but could not be closed: %w", err)
	}
	return nil
}
