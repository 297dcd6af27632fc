// Package mirror copies a log, or a directory of logs, to another cluster as it
// grows. Records keep their numbers, times and writers.
//
// A mirror has no state of its own. A named pointer on the source retains the records that the target does
// not hold yet, the target's end says where to resume, and an attribute on the target identifies its source.
package mirror

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"time"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

// These failures are permanent, so the mirror does not retry them. They are returned wrapped, with details.
var (
	ErrGap      = errors.New("gap")
	ErrDiverged = errors.New("diverged")
)

// Config says what to mirror, and where to.
type Config struct {
	Source, Target         *client.Client
	SourcePath, TargetPath string
	// Pointer names the pointer on each series of the source. By default it is made from the target's cluster and path.
	Pointer string
	// Once copies the present records and returns. By default the mirror follows the source.
	Once   bool
	Logger *slog.Logger
}

type mirror struct {
	Config
	sourceCluster string
}

const retryPause = 500 * time.Millisecond

// Run mirrors until ctx ends, or until a single log or its last successor has closed and is copied.
// It retries while a cluster is unavailable, unless Once is set.
func Run(ctx context.Context, config Config) error {
	m := &mirror{Config: config}
	m.Logger = cmp.Or(m.Logger, slog.Default())
	var root *client.Info
	err := m.retry(ctx, func() (err error) {
		root, err = m.prepare(ctx)
		return err
	})
	if err != nil {
		return err
	}
	if root.GetKind() == client.Directory {
		return newTree(m, root).run(ctx)
	}
	return m.retry(ctx, func() error { return single{m, root}.run(ctx) })
}

// prepare identifies the two clusters, checks the paths, and returns the file to be mirrored.
func (m *mirror) prepare(ctx context.Context) (*client.Info, error) {
	source, err := m.Source.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	target, err := m.Target.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	place := sha256.Sum256([]byte(target.Cluster + path.Join("/", m.TargetPath)))
	m.sourceCluster = source.Cluster
	m.Pointer = cmp.Or(m.Pointer, fmt.Sprintf("mirror-%x", place[:4]))
	root, err := m.Source.Path(m.SourcePath).StatSettled(ctx)
	if err != nil {
		return nil, fmt.Errorf("source %q: %w", m.SourcePath, err)
	}
	if source.Cluster == target.Cluster {
		if err := m.checkApart(ctx, root.Id); err != nil {
			return nil, fmt.Errorf("target %q: %w", m.TargetPath, err)
		}
	}
	if root.GetKind() == client.Directory {
		err = m.makeDirectory(ctx, m.TargetPath, root)
	}
	return root, err
}

// checkApart refuses a target that is the source or lies inside it, because the mirror would copy its own
// copies.
func (m *mirror) checkApart(ctx context.Context, source uint64) error {
	at := m.TargetPath
	info, err := m.Target.Path(at).Stat(ctx)
	if errors.Is(err, errcode.NotFound) {
		at = path.Dir(path.Clean(at))
		info, err = m.Target.Path(at).Stat(ctx)
	}
	for err == nil {
		if info.Id == source {
			return errcode.Invalid.New("it is the source, or lies inside it")
		}
		at += "/.."
		info, err = m.Target.Path(at).Stat(ctx)
	}
	return except(except(err, errcode.Invalid), errcode.NotDir) // the walk went past the root, or started at a log
}

func (m *mirror) makeDirectory(ctx context.Context, at string, like *client.Info) error {
	info, err := m.Target.Path(at).Stat(ctx)
	if errors.Is(err, errcode.NotFound) {
		if info, err = m.Target.Path(at).Mkdir(ctx, like.Mode|0o700); err == nil {
			err = m.copyOwner(ctx, info.Id, like)
		}
	}
	if err == nil && info.GetKind() != client.Directory {
		err = errcode.NotDir.New("it is not a directory, and the source is")
	}
	if err != nil {
		return fmt.Errorf("target %q: %w", at, err)
	}
	return nil
}

// copyOwner gives the target the source's owner. Like cp -p, it does nothing if the user may not chown.
func (m *mirror) copyOwner(ctx context.Context, target uint64, like *client.Info) error {
	return except(m.Target.ID(target).SetAttr(ctx, client.Attrs{UID: &like.Uid, GID: &like.Gid}), errcode.NotPermitted)
}

func except(err error, harmless errcode.Code) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// errRaced reports that a log changed during a step, which can simply be retried.
var errRaced = errors.New("a log changed meanwhile")

// retry repeats a step for as long as it fails with a transient error.
func (m *mirror) retry(ctx context.Context, step func() error) error {
	for {
		err := step()
		outage := errors.Is(err, errcode.Unavailable) || errors.Is(err, errcode.NoSpace)
		transient := errors.Is(err, errRaced) || outage && !m.Once
		if !transient {
			return err
		}
		m.Logger.Warn("trying again", "error", err)
		if !backoff.Sleep(ctx, retryPause) {
			return ctx.Err()
		}
	}
}
