package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/backup"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/restore"
)

type restoreCommand struct {
	URL        string `arg:"" help:"A backup or an archive, or a place with exactly one below it. It is read by this command, with your credentials."`
	Path       string `arg:"" help:"The directory to restore a backup into, or the log to make from an archive."`
	Snapshot   uint64 `placeholder:"N" help:"Restore the tree as the Nth export found it, and not the last."`
	NoSettings bool   `help:"Leave a tree's settings at their defaults, so that nothing expires or is trimmed or archived."`
	remote
}

func (c *restoreCommand) Help() string {
	return "The records keep their numbers, times and writers. A log that is made from an archive ends closed. " +
		"Nothing that exists is replaced. If the restore of a tree is interrupted, the same command carries on with it."
}

func (c *restoreCommand) Run(ctx context.Context) error {
	return withLocation(c.URL, func(at archive.Location) error {
		backups, err := backup.Find(ctx, at)
		switch {
		case err != nil:
			return err
		case len(backups) > 1:
			return errcode.Invalid.New("there are %d backups below %v; choose one of %v", len(backups), at, backups)
		case len(backups) == 1:
			return c.restoreTree(ctx, backups[0])
		case c.Snapshot != 0 || c.NoSettings:
			return errcode.NotFound.New("there is no backup of a tree at or directly below %v", at)
		}
		return withArchive(ctx, c.URL, func(reader *archive.Reader) error {
			return c.into(ctx, reader.Description().Bytes(), func(node *client.Client, progress restore.Progress) error {
				return restore.Log(ctx, reader, node, c.Path, progress)
			})
		})
	})
}

// into connects, and shows the progress of a restore.
func (c *restoreCommand) into(ctx context.Context, total uint64, do func(*client.Client, restore.Progress) error) error {
	bar := progress{description: "restoring", bytes: true}
	defer bar.clear()
	var mu sync.Mutex
	var done uint64
	count := func(more uint64) {
		mu.Lock()
		defer mu.Unlock()
		done += more
		bar.set(done, total)
	}
	typed := c.Path
	return c.with(ctx, func(node *client.Client) error { return about(typed, do(node, count)) }, &c.Path)
}

func (c *restoreCommand) restoreTree(ctx context.Context, from backup.Backup) error {
	snapshot, err := from.Read(ctx, c.Snapshot)
	if err != nil {
		return err
	}
	var total uint64
	for _, f := range snapshot.Files {
		if f.Log != nil {
			total += f.Log.Bytes()
		}
	}
	var report restore.Report
	err = c.into(ctx, total, func(node *client.Client, progress restore.Progress) (err error) {
		report, err = restore.Tree(ctx, from, snapshot, node, c.Path, restore.TreeOptions{NoSettings: c.NoSettings, Progress: progress})
		return err
	})
	for _, note := range report.Notes {
		fmt.Fprintln(os.Stderr, "tlogfs: note:", shown(note))
	}
	if err != nil {
		return errors.Join(append(report.Refusals, err)...)
	}
	for _, why := range snapshot.Omitted {
		report.Refusals = append(report.Refusals, fmt.Errorf("the export left out %s", why))
	}
	if len(report.Refusals) == 0 {
		return nil
	}
	return errors.Join(append(report.Refusals, errors.New("all the rest has been restored"))...)
}
