package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/alecthomas/kong"

	"github.com/tlogfs/tlogfs/engine/api/socket"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/fs"
)

// connection is the flags that say which node to talk to.
type connection struct {
	Socket   string   `env:"SOCKET" placeholder:"PATH" help:"A node's api.sock."`
	Data     string   `env:"DATA" placeholder:"DIR" help:"A node's data directory, which holds its socket."`
	Server   []string `env:"SERVER" placeholder:"HOST:PORT" help:"The addresses of some nodes; needs a certificate."`
	Certs    string   `env:"CERTS" placeholder:"DIR" help:"The directory with ca.crt and the certificate."`
	Name     string   `env:"NAME" help:"The certificate's name, which is the user to act as, or this host."`
	Patience duration `env:"PATIENCE" default:"30s" help:"How long to try without progress; 0 is for ever."`

	// onNames is set by commands that act on a symlink itself rather than on its target.
	onNames bool
}

// preferFlags gives a flag precedence over the environment, even if the two name the node in different ways,
// such as --data and TLOGFS_SERVER.
func (c *connection) preferFlags(parsed *kong.Context) error {
	var typed []any
	for _, element := range parsed.Path {
		if element.Flag != nil && !element.Resolved {
			typed = append(typed, element.Flag.Target.Addr().Interface())
		}
	}
	server := slices.Contains(typed, any(&c.Server))
	socket := slices.Contains(typed, any(&c.Socket))
	data := slices.Contains(typed, any(&c.Data))
	if server && (socket || data) || socket && data {
		return errors.New("give only one of --server, --socket and --data")
	}
	if socket || data {
		c.Server = nil
	}
	if data {
		c.Socket = ""
	}
	return nil
}

// remote is embedded in each command that talks to one cluster.
type remote struct {
	Node connection `embed:"" envprefix:"TLOGFS_" group:"Which node (not needed for a path inside a mount)"`
}

func (r *remote) AfterApply(parsed *kong.Context) error { return r.Node.preferFlags(parsed) }

// config returns how to reach the node, and turns paths inside its mount into paths from the root of the tree.
func (c *connection) config(paths ...*string) (client.Config, error) {
	config := client.Config{Timeout: cmp.Or(time.Duration(c.Patience), -1)}
	switch {
	case slices.ContainsFunc(paths, func(p *string) bool { return *p == "" }): // an unset variable must not name the root
		return config, usageError{errors.New("the path is empty")}
	case len(c.Server) > 0:
		config.Addresses = c.Server
		config.Certs, config.Name = c.Certs, c.Name
		for _, p := range paths {
			if source, inside := locateInMount(*p, !c.onNames); filepath.IsAbs(*p) && sharesServer(source, c.Server) {
				*p = inside
			}
		}
		return config, nil
	case c.Socket != "":
		config.Socket = c.Socket
	case c.Data != "":
		config.Socket = socket.Path(c.Data)
	}
	given := config.Socket != ""
	for _, p := range paths {
		if given && !filepath.IsAbs(*p) {
			continue
		}
		source, inside := locateInMount(*p, !c.onNames)
		if source != "" && (config.Socket == "" || source == config.Socket || source == fs.Resolve(config.Socket)) {
			config.Socket = source
			*p = inside
		} else if !given {
			return config, usageError{fmt.Errorf("%q is not inside a mount of the node; give --socket, --data or --server", *p)}
		}
	}
	if config.Socket == "" {
		if config.Socket, _ = locateInMount(".", true); config.Socket == "" {
			return config, usageError{errors.New("say which node with --socket, --data or --server")}
		}
	}
	if source, isClient := parseClientSource(config.Socket); isClient && !given {
		if c.Certs == "" || c.Name == "" {
			return config, usageError{errors.New("this mount is on a host that is no member, so the command needs a certificate too; give --certs and --name")}
		}
		config.Socket, config.Addresses, config.Certs, config.Name = "", source.servers, c.Certs, c.Name
	}
	return config, nil
}

// with connects and calls use. Before that it rewrites the paths to be relative to the root of the tree.
func (r *remote) with(ctx context.Context, use func(*client.Client) error, paths ...*string) error {
	config, err := r.Node.config(paths...)
	if err != nil {
		return err
	}
	c, err := client.Dial(ctx, config)
	if err != nil {
		return err
	}
	defer c.Close()
	return use(c)
}

// withFile is like with, for a command on one file. It prefixes any error with the file's path.
func (r *remote) withFile(ctx context.Context, path string, use func(*client.Client, client.File) error) error {
	typed := path
	return r.with(ctx, func(c *client.Client) error { return about(typed, use(c, c.Path(path))) }, &path)
}

// withLog is like withFile, but names the log by id, so that the command is unaffected by a rename or
// rotation.
func (r *remote) withLog(ctx context.Context, path string, use func(client.File, *client.Info) error) error {
	return r.withFile(ctx, path, func(c *client.Client, file client.File) error {
		info, err := file.Stat(ctx)
		if err != nil {
			return err
		}
		if info.GetKind() != client.Log {
			return errNotLog
		}
		return use(c.ID(info.Id), info)
	})
}

var errNotLog = errcode.IsDir.New("it is a directory, not a log")

// withEach calls use for every path, and continues after a failure as rm does.
func (r *remote) withEach(ctx context.Context, paths []string, use func(client.File) error) error {
	typed := slices.Clone(paths)
	pointers := make([]*string, len(paths))
	for i := range paths {
		pointers[i] = &paths[i]
	}
	return r.with(ctx, func(c *client.Client) (failures error) {
		for i := 0; i < len(paths) && ctx.Err() == nil; i++ {
			failures = errors.Join(failures, about(typed[i], use(c.Path(paths[i]))))
		}
		return cmp.Or(failures, ctx.Err())
	}, pointers...)
}

func about(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", shown(path), err)
}
