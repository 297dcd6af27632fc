package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/metrics"
	"github.com/tlogfs/tlogfs/engine/network"
	remotefs "github.com/tlogfs/tlogfs/engine/remote"
	"github.com/tlogfs/tlogfs/fs"
)

type mountCommand struct {
	Mount  string   `arg:"" env:"TLOGFS_MOUNT" help:"Where to mount."`
	Server []string `required:"" env:"TLOGFS_SERVER" placeholder:"HOST:PORT" help:"The addresses of some nodes. The others are learned from any one."`
	Certs  string   `required:"" env:"TLOGFS_CERTS" placeholder:"DIR" help:"The directory with ca.crt and the certificate."`
	Name   string   `required:"" env:"TLOGFS_NAME" help:"The certificate's name. With a client's, the mount acts as that one user."`

	Path         string   `env:"TLOGFS_PATH" placeholder:"DIR" help:"The directory of the cluster to mount. By default it is the certificate's."`
	ReadOnly     bool     `env:"TLOGFS_READ_ONLY" help:"Have the nodes refuse every change."`
	AllowOther   bool     `env:"TLOGFS_ALLOW_OTHER" help:"Let other users into the mount."`
	NoExec       bool     `env:"TLOGFS_NO_EXEC" help:"Let no file in the mount be run."`
	WriteTimeout duration `env:"TLOGFS_WRITE_TIMEOUT" default:"30s" help:"How long to wait for a node and a quorum before EIO; 0 waits for ever."`
	Metrics      string   `env:"TLOGFS_METRICS" placeholder:"HOST:PORT" help:"Serve Prometheus metrics, health checks and profiles."`
	protection
}

func (c *mountCommand) Validate() error {
	for i := range c.Server {
		c.Server[i] = strings.TrimSpace(c.Server[i])
		if _, port, err := net.SplitHostPort(c.Server[i]); err != nil || port == "" {
			return fmt.Errorf("--server: %q is not HOST:PORT", c.Server[i])
		}
	}
	if c.Path != "" {
		c.Path = path.Clean("/" + c.Path)
	}
	return nil
}

func (c *mountCommand) Run(ctx context.Context) (err error) {
	if c.Mount == "" {
		return usageError{errors.New("the mount point is empty")}
	}
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	tuneRuntime()
	mount, err := prepareMount(c.Mount, fs.Options{
		// Whether files there are strays depends on the cluster, which is not known yet.
		MayHideFiles: true, NoExec: c.NoExec,
		Source: "tlogfs", Server: "tlogfs mount --name " + c.Name, AllowOther: c.AllowOther, Timeout: time.Duration(c.WriteTimeout), Logger: logger,
	})
	if err != nil {
		return err
	}
	identity, err := certs.Load(c.Certs, c.Name)
	if err != nil {
		return err
	}
	config := remotefs.Config{
		Addresses: c.Server, Mount: fs.Resolve(c.Mount), Path: c.Path, ReadOnly: c.ReadOnly, WriteTimeout: time.Duration(c.WriteTimeout), Logger: logger,
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			return network.DialMount(ctx, address, identity)
		},
	}
	monitor := metrics.NewForMount(&config, engine.BuildName())
	monitor.WatchCertificate(identity.Expiry)
	if c.Metrics != "" {
		stop, err := monitor.Serve(c.Metrics, logger)
		if err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
		defer stop()
	}
	tree, err := remotefs.Dial(ctx, config)
	if err != nil {
		return err
	}
	defer tree.Close()
	monitor.WatchMount(tree)

	mount.options.Source = clientSource{c.Server, tree.Top()}.String()
	care := hostStrays(c, tree.Cluster(), tree.Top(), logger)
	mount.options.MayHideFiles = care.served
	if err := mount.start(tree, tree.Cluster()); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, mount.finish(ctx, logger)) }()
	defer care.start(tree, mount.mount.Bare())()
	care.awaitFirstPass(ctx)
	monitor.SetServing(true)
	defer monitor.SetServing(false)
	notifySystemd(daemon.SdNotifyReady, logger)
	defer notifySystemd(daemon.SdNotifyStopping, logger)
	fmt.Println(readyLine)
	select {
	case <-ctx.Done():
	case <-mount.ended():
	}
	return nil
}
