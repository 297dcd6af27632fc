package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	maxJobPause      = 30 * time.Second
	maxJobErrorRunes = 1024
)

// runJob makes one attempt at an archive or an export, from where the last left off.
func (e *Engine) runJob(ctx context.Context, g *raftnode.Group, id uint64) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	state, err := e.statHere(ctx, g.ID())
	if err != nil || state.Job(id) == nil {
		return
	}
	go e.watchJob(ctx, cancel, g, id)
	job := *state.Job(id)
	report := func() error {
		_, err := e.changeLog(ctx, g.ID(), &logstate.Op{Report: &job})
		return err
	}
	if err = e.copy(ctx, g.ID(), state, &job, report); err == nil || ctx.Err() != nil || errors.Is(err, errcode.Conflict) {
		return
	}
	e.archiveFailures.Add(1)
	e.config.Logger.Warn("copying a log failed", "log", g.ID(), "to", job.Destination, "error", err)
	why := fmt.Sprintf("%.*s", maxJobErrorRunes, fmt.Sprintf("copying to %s failed: %v", job.Destination, err))
	// Only the hard cap can trim under an export, and then it can never finish.
	if givenUp := errors.Is(err, errcode.Trimmed) && !job.Archive; why != job.Error || givenUp {
		job.Error, job.GivenUp, job.Manifest = why, givenUp, nil
		_ = report() // the next attempt reports again
	}
	e.chores.failed(task{g.ID(), copyTask, id}, maxJobPause)
}

// watchJob ends an attempt when this node stops leading, or the job is replaced or cancelled.
func (e *Engine) watchJob(ctx context.Context, cancel func(), g *raftnode.Group, id uint64) {
	defer cancel()
	for ticker := time.NewTicker(choreInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if _, state, err := e.replica(g.ID()); err != nil || g.Leader() != e.identity.Node || state.Job(id) == nil {
			return
		}
	}
}

func (e *Engine) copy(ctx context.Context, log ID, state *logstate.State, job *logstate.Job, report func() error) error {
	root, err := e.destination(job.Destination)
	if err != nil {
		return err
	}
	to := root.Child(fmt.Sprintf("%s-%d-%d", e.identity.Cluster, log, job.ID))
	if job.URL != to.String() { // as at first, or under a leader with another default root
		job.URL, job.Parts, job.Copied = to.String(), 0, tlog.Position{}
		job.Path, _, _ = e.Path(log)
		if err := report(); err != nil {
			return err
		}
	}
	description := archive.Description{
		Cluster: e.identity.Cluster, Log: uint64(log), Path: job.Path,
		Mode: state.Attrs.Mode, UID: state.Attrs.UID, GID: state.Attrs.GID, First: job.First, End: job.End,
	}
	source := &cursor{engine: e, log: log, state: state}
	defer source.rest()
	read := func(ctx context.Context, record uint64) ([]tlog.Run, error) {
		if g, _, err := e.replica(log); err == nil {
			g.Log().Evict(source.hint)
		}
		return source.read(ctx, tlog.AtRecord(record))
	}
	save := func(p archive.Progress) error {
		job.Parts, job.Copied, job.Error = p.Parts, p.Next, ""
		return report()
	}
	if job.Manifest, err = archive.Copy(ctx, to, description, archive.Progress{Parts: job.Parts, Next: job.Copied}, read, save); err != nil {
		return err
	}
	job.Copied, job.Error = job.End, ""
	return report()
}
