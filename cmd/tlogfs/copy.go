package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/tlogfs/tlogfs/engine/client"
)

// copyFlags are shared by archive and export, which both start a background job in the cluster.
type copyFlags struct {
	Wait bool `help:"Wait until the copy is complete, and print its URL."`
	deadline
}

// await waits for the copy that pick finds in the log's status, if --wait or --timeout was given.
func (f *copyFlags) await(ctx context.Context, log client.File, pick func(*client.Status) *client.CopyStatus) error {
	if !f.Wait && f.Timeout == 0 {
		return nil
	}
	bar := progress{description: "copying", bytes: true}
	var job *client.CopyStatus
	err := f.poll(ctx, func(ctx context.Context) (string, error) {
		status, err := log.Status(ctx)
		if err != nil {
			return "", err
		}
		job = pick(status)
		switch job.GetState() {
		case "running":
			return "the copy is still running" + showCopy(&bar, job), nil
		case "done":
			return "", nil
		case "failed":
			return "", fmt.Errorf("the copy was given up: %s", job.Error)
		}
		return "", errors.New("the log no longer remembers the copy")
	})
	bar.clear()
	if err == nil {
		_, err = fmt.Println(shownOnTerminal(job.Url))
	}
	return err
}

type archiveStartCommand struct {
	Path string `arg:"" help:"The log."`
	URL  string `arg:"" optional:"" help:"A place below one of the node's archive roots; by default the first root."`
	copyFlags
	remote
}

func (c *archiveStartCommand) Run(ctx context.Context) error {
	return c.withLog(ctx, c.Path, func(log client.File, _ *client.Info) error {
		if err := log.Archive(ctx, c.URL); err != nil {
			return err
		}
		return c.await(ctx, log, (*client.Status).GetArchive)
	})
}

type exportCommand struct {
	Path string  `arg:"" help:"A log, or a directory."`
	URL  string  `arg:"" optional:"" help:"A place below one of the node's archive roots; by default the first root."`
	From *uint64 `placeholder:"N" help:"Start at this record, and not at the first kept."`
	copyFlags
	remote
}

func (c *exportCommand) Help() string {
	return "A directory is copied with all below it, and the command waits for that and prints the backup's URL. " +
		"Another export to the same URL, also after an interrupted one, copies only what is new."
}

func (c *exportCommand) Run(ctx context.Context) error {
	return c.withFile(ctx, c.Path, func(node *client.Client, file client.File) error {
		info, err := file.Stat(ctx)
		if err != nil {
			return err
		}
		if info.GetKind() == client.Directory {
			return c.exportTree(ctx, node.ID(info.Id))
		}
		return c.exportLog(ctx, node.ID(info.Id))
	})
}

func (c *exportCommand) exportTree(ctx context.Context, dir client.File) error {
	if c.From != nil {
		return usageError{errors.New("--from is for a log, and this is a directory")}
	}
	ctx, cancel := c.limit(ctx)
	defer cancel()
	bar := progress{description: "exporting", bytes: true}
	result, err := dir.ExportTree(ctx, c.URL, func(p *client.TreeExport) { bar.set(p.CopiedBytes, p.TotalBytes) })
	bar.clear()
	if err != nil && errors.Is(context.Cause(ctx), errTimedOut) {
		return fmt.Errorf("%w after %v; the same command carries on", errTimedOut, time.Duration(c.Timeout))
	} else if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "snapshot %d has %s; %s copied\n", result.Snapshot, english.Plural(int(result.Logs), "log", ""), humanize.IBytes(result.CopiedBytes))
	if _, err := fmt.Println(shownOnTerminal(result.Url)); err != nil || result.Omitted == 0 {
		return err
	}
	return fmt.Errorf("the snapshot leaves out %s:\n%s", english.Plural(int(result.Omitted), "file", ""), strings.Join(result.Omissions, "\n"))
}

func (c *exportCommand) exportLog(ctx context.Context, log client.File) error {
	id, err := log.Export(ctx, c.URL, c.From)
	if err != nil {
		return err
	}
	return c.await(ctx, log, func(status *client.Status) *client.CopyStatus {
		if i := slices.IndexFunc(status.Exports, func(job *client.CopyStatus) bool { return job.Id == id }); i >= 0 {
			return status.Exports[i]
		}
		return nil
	})
}
