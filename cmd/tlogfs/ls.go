package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

type lsCommand struct {
	Path      string `arg:"" optional:"" help:"A directory or a file; by default the root, or inside a mount the current directory."`
	Long      bool   `short:"l" help:"Show mode, owner, state, records, size and time."`
	Recursive bool   `short:"R" help:"List all that is below the directory."`
	JSON      bool   `help:"Print one JSON object for each file."`
	remote
}

// walk visits a directory's entries, with their paths below prefix. It continues past a subdirectory that
// cannot be listed.
func walk(ctx context.Context, c *client.Client, dir uint64, prefix string, options walkOptions, visit func(string, *client.Info)) (failures error) {
	list := client.File.ListNames
	if options.described {
		list = client.File.List
	}
	files, err := list(c.ID(dir), ctx)
	if err != nil && prefix != "" {
		return about(prefix, err)
	}
	for _, file := range files {
		name := path.Join(prefix, file.Name)
		visit(name, file)
		if options.recursive && file.GetKind() == client.Directory && ctx.Err() == nil {
			if err := walk(ctx, c, file.Id, name, options, visit); !errors.Is(err, errcode.Deleted) {
				failures = errors.Join(failures, err)
			}
		}
	}
	return cmp.Or(err, failures)
}

type walkOptions struct{ recursive, described bool }

func (c *lsCommand) Run(ctx context.Context) error {
	return c.withFile(ctx, cmp.Or(c.Path, "."), func(node *client.Client, file client.File) (err error) {
		top, err := file.Stat(ctx)
		if errors.Is(err, errcode.NotFound) {
			top, err = file.Lstat(ctx) // the path may be a dangling symlink
		}
		if err != nil {
			return err
		}
		out := bufio.NewWriter(os.Stdout)
		rows := newTable()
		var failures error
		visit := func(name string, info *client.Info) {
			switch {
			case info.Error != "":
				failures = errors.Join(failures, about(name, errors.New(info.Error)))
			case c.JSON:
				failures = errors.Join(failures, printJSON(describeFile(name, info)))
			case c.Long:
				rows.row(longListing(name, info)...)
			default:
				fmt.Fprintln(out, shownOnTerminal(name))
			}
		}
		if top.GetKind() == client.Directory {
			err = walk(ctx, node, top.Id, "", walkOptions{c.Recursive, c.Long || c.JSON}, visit)
		} else {
			visit(c.Path, top)
		}
		return errors.Join(err, failures, out.Flush(), rows.Flush())
	})
}

func longListing(name string, f *client.Info) []any {
	kind := "-"
	state := f.State
	records := fmt.Sprint(f.Next - f.First)
	switch f.GetKind() {
	case client.Directory:
		kind, state, records = "d", "-", "-"
	case client.Symlink:
		kind, state, records = "l", "-", "-"
		name += " -> " + f.Target
	}
	mode := kind + fs.FileMode(f.Mode).Perm().String()[1:]
	return []any{mode, f.Uid, f.Gid, state, records, f.Size, f.Mtime.AsTime().Local().Format(time.DateTime), name}
}

type fileJSON struct {
	jsonPath
	ID           uint64    `json:"id"`
	Kind         string    `json:"kind"`
	Mode         string    `json:"mode"`
	UID          uint32    `json:"uid"`
	GID          uint32    `json:"gid"`
	Size         uint64    `json:"size"`
	Mtime        time.Time `json:"mtime"`
	Target       string    `json:"target,omitempty"`
	TargetBase64 []byte    `json:"target-base64,omitempty"`
	State        string    `json:"state,omitempty"`
	First        *uint64   `json:"first,omitempty"`
	Next         *uint64   `json:"next,omitempty"`
}

func describeFile(name string, f *client.Info) fileJSON {
	described := fileJSON{
		jsonPath: newJSONPath(name), ID: f.Id, Kind: strings.ToLower(f.GetKind().String()), Mode: fmt.Sprintf("%04o", f.Mode),
		UID: f.Uid, GID: f.Gid, Size: f.Size, Mtime: f.Mtime.AsTime(), Target: f.Target, TargetBase64: unlessUTF8(f.Target), State: f.State,
	}
	if f.GetKind() == client.Log {
		described.First, described.Next = &f.First, &f.Next
	}
	return described
}
