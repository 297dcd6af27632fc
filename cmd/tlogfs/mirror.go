package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/alecthomas/kong"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/mirror"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

type mirrorCommand struct {
	Source  string     `arg:"" help:"A log or a directory."`
	Target  string     `arg:"" help:"The path of its copy on the other cluster."`
	Pointer string     `placeholder:"NAME" help:"The pointer to hold on each source log. By default it is named after the target."`
	Once    bool       `help:"Copy what there is now and exit."`
	From    connection `embed:"" envprefix:"TLOGFS_" group:"The source's node (not needed for a path inside a mount)"`
	To      connection `embed:"" prefix:"to-" envprefix:"TLOGFS_TO_" group:"The target's node (not needed for a path inside a mount)"`
}

func (c *mirrorCommand) Help() string {
	return "Records keep their numbers, times and writers. It can be stopped at any moment and started again. " +
		"It exits with 8 if the source has trimmed records that the target needs, and with 5 if the target has diverged."
}

func (c *mirrorCommand) AfterApply(parsed *kong.Context) error {
	return cmp.Or(c.From.preferFlags(parsed), c.To.preferFlags(parsed))
}

func (c *mirrorCommand) Run(ctx context.Context) error {
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	source, err := c.dial(ctx, &c.From, &c.Source, logger)
	if err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	defer source.Close()
	target, err := c.dial(ctx, &c.To, &c.Target, logger)
	if err != nil {
		return fmt.Errorf("the target (see the --to- flags): %w", err)
	}
	defer target.Close()
	err = mirror.Run(ctx, mirror.Config{
		Source: source, Target: target, SourcePath: c.Source, TargetPath: c.Target, Pointer: c.Pointer, Once: c.Once, Logger: logger,
	})
	if ctx.Err() != nil && !c.Once {
		return nil // a signal is the normal way to stop a mirror
	}
	return err
}

// dial connects to a cluster. Unless --once is set it retries while the cluster is down, as the running
// mirror does.
func (c *mirrorCommand) dial(ctx context.Context, node *connection, path *string, logger *slog.Logger) (*client.Client, error) {
	config, err := node.config(path)
	if err != nil {
		return nil, err
	}
	for {
		connected, err := client.Dial(ctx, config)
		if c.Once || !errors.Is(err, errcode.Unavailable) {
			return connected, err
		}
		logger.Warn("trying again", "error", err)
		backoff.Sleep(ctx, time.Second) // if ctx ends, the next Dial reports it
	}
}
