package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
)

type closeCommand struct {
	Paths []string `arg:"" name:"path" help:"The logs to close."`
	remote
}

func (c *closeCommand) Run(ctx context.Context) error {
	return c.withEach(ctx, c.Paths, func(log client.File) error { return log.CloseLog(ctx) })
}

type rmCommand struct {
	Paths []string `arg:"" name:"path" help:"The logs or symlinks to delete."`
	Force bool     `short:"f" help:"Pass over a path that does not exist."`
	Dir   bool     `short:"d" help:"Delete empty directories too."`
	remote
}

func (c *rmCommand) Run(ctx context.Context) error {
	c.Node.onNames = true
	return c.withEach(ctx, c.Paths, func(file client.File) error {
		err := file.Remove(ctx)
		if c.Dir && errors.Is(err, errcode.IsDir) {
			err = file.Rmdir(ctx)
		}
		if c.Force && errors.Is(err, errcode.NotFound) {
			return nil
		}
		return err
	})
}

type mkdirCommand struct {
	Paths []string `arg:"" name:"path" help:"The directories to make."`
	remote
}

func (c *mkdirCommand) Run(ctx context.Context) error {
	return c.withEach(ctx, c.Paths, func(dir client.File) error {
		_, err := dir.Mkdir(ctx, 0o755)
		return err
	})
}

type mvCommand struct {
	Path    string `arg:"" help:"The log or directory."`
	NewPath string `arg:"" help:"Its new path, which must be free."`
	remote
}

func (c *mvCommand) Run(ctx context.Context) error {
	c.Node.onNames = true
	typed := c.Path
	return c.with(ctx, func(node *client.Client) error {
		return about(typed, node.Path(c.Path).Rename(ctx, c.NewPath, false))
	}, &c.Path, &c.NewPath)
}

type attrCommand struct {
	Path      string  `arg:"" help:"The log or directory."`
	Attribute string  `arg:"" help:"Such as retain.age, pointer.NAME or rotate; the user.tlog. before it may be left out."`
	Value     *string `arg:"" optional:"" help:"The value to set. Without it the attribute is printed."`
	Remove    bool    `short:"x" help:"Remove the attribute."`
	remote
}

func (c *attrCommand) Run(ctx context.Context) error {
	name := c.Attribute
	if !strings.HasPrefix(name, "user.") {
		name = meta.ControlPrefix + name
	}
	if c.Remove && c.Value != nil {
		return usageError{errors.New("--remove takes no value")}
	}
	return c.withFile(ctx, c.Path, func(_ *client.Client, file client.File) error {
		if c.Remove {
			return file.RemoveXattr(ctx, name)
		}
		if c.Value != nil {
			return file.SetXattr(ctx, name, *c.Value)
		}
		value, err := file.GetXattr(ctx, name)
		if err == nil {
			_, err = fmt.Println(shownOnTerminal(value))
		}
		return err
	})
}
