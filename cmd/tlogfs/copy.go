package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
	Path string  `arg:"" help:"The log."`
	URL  string  `arg:"" optional:"" help:"A place below one of the node's archive roots; by default the first root."`
	From *uint64 `placeholder:"N" help:"Start at this record, and not at the first kept."`
	copyFlags
	remote
}

func (c *exportCommand) Run(ctx context.Context) error {
	return c.withLog(ctx, c.Path, func(log client.File, _ *client.Info) error {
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
	})
}
