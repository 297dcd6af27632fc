package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

// deadline is the flag of commands that wait.
type deadline struct {
	Timeout duration `placeholder:"T" help:"Give up waiting after this long, with exit code 7. By default it waits for ever."`
}

// limit returns a context that ends with errTimedOut after the timeout, if there is one.
func (d deadline) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if d.Timeout > 0 {
		return context.WithTimeoutCause(ctx, time.Duration(d.Timeout), errTimedOut)
	}
	return context.WithCancel(ctx)
}

// poll calls check until it returns an empty pending, which otherwise describes what is still awaited. It
// retries while the cluster is unavailable.
func (d deadline) poll(ctx context.Context, check func(context.Context) (pending string, err error)) error {
	ctx, cancel := d.limit(ctx)
	defer cancel()
	last := "no node has answered"
	delay := backoff.Backoff{Min: 5 * time.Millisecond, Max: 200 * time.Millisecond}
	for {
		switch pending, err := check(ctx); {
		case err == nil && pending == "":
			return nil
		case err == nil:
			last = pending
		case errors.Is(err, errcode.Unavailable):
			last = err.Error()
		case ctx.Err() == nil:
			return err
		}
		if !delay.Wait(ctx) {
			if errors.Is(context.Cause(ctx), errTimedOut) {
				return fmt.Errorf("%w after %v: %s", errTimedOut, time.Duration(d.Timeout), last)
			}
			return ctx.Err()
		}
	}
}

var lifeCycle = []string{"open", "closed", "archiving", "archived", "deleted"}

type waitCommand struct {
	Path  string `arg:"" help:"The log."`
	State string `arg:"" enum:"open,closed,archiving,archived,deleted" help:"One of ${enum}. A later state will do, but for deleted; open waits for the log to exist."`
	deadline
	remote
}

func (c *waitCommand) Run(ctx context.Context) error {
	return c.withFile(ctx, c.Path, func(node *client.Client, log client.File) error {
		bar := progress{description: "archiving", bytes: true}
		defer bar.clear()
		failure := "" // This outlasts a question that the timeout cuts short.
		return c.poll(ctx, func(ctx context.Context) (string, error) {
			info, err := log.Stat(ctx)
			switch gone := errors.Is(err, errcode.NotFound) || errors.Is(err, errcode.Deleted); {
			case gone && c.State == "deleted":
				return "", nil
			case gone && c.State == "open":
				return "there is no such log", nil
			case err != nil:
				return "", err
			case info.GetKind() != client.Log:
				return "", errNotLog
			case slices.Index(lifeCycle, info.State) >= slices.Index(lifeCycle, c.State):
				return "", nil
			}
			log = node.ID(info.Id) // from here on the log is named by id, because a rotation puts another log at the path
			pending := "the log is " + info.State
			if info.State == "archiving" {
				if status, err := log.Status(ctx); err == nil {
					failure = showCopy(&bar, status.Archive)
				}
				pending += failure
			}
			return pending, nil
		})
	})
}

// showCopy updates the progress bar. If the copy's last attempt failed, it returns a clause that says why.
func showCopy(bar *progress, job *client.CopyStatus) string {
	bar.set(job.GetCopiedBytes(), job.GetTotalBytes())
	if job.GetError() == "" {
		return ""
	}
	return "; the last attempt failed: " + job.Error
}
