// Package archiver runs the jobs that copy a log's records to a store: its archive, and exports.
//
// A job and its progress are part of the log's replicated state, so whichever node leads
// the log carries on where the last left off. The one lock, that of the needless receipts, is a leaf.
package archiver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/replica"
	"github.com/tlogfs/tlogfs/engine/internal/seal"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

const (
	maxErrorRunes = 1024
	// An attempt checks this often that it is still wanted.
	watchInterval = 200 * time.Millisecond
)

// Logs commits the progress of jobs.
type Logs interface {
	ChangeLog(ctx context.Context, log tlog.ID, op *logstate.Op) (uint64, error)
}

// Source reads the records to copy.
type Source interface {
	OpenUnheld(log tlog.ID, state *logstate.State, local bool) *fetcher.Cursor
}

// Archiver runs the jobs of the logs that this node leads.
type Archiver struct {
	Self              raftnode.NodeID
	NodeName, Cluster string
	Roots             *archive.Roots
	// DefaultRoot says that no root was given, so that Roots has only the node's data directory.
	DefaultRoot bool
	HasPeers    func() bool
	Logs        Logs
	Replicas    *replica.Set
	Source      Source
	Catalog     *catalog.Catalog
	Series      *series.Service
	Linker      *seal.Linker
	Logger      *slog.Logger

	failures         atomic.Uint64
	makeNeedless     sync.Once
	needlessReceipts *lru.Cache[string, struct{}]
}

// Failures counts the attempts that have failed.
func (a *Archiver) Failures() uint64 { return a.failures.Load() }

// Attempt runs a job from where it last got to. It reports whether the job failed, and so should pause before the next attempt.
func (a *Archiver) Attempt(ctx context.Context, g *raftnode.Group, id uint64) (failed bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	state, err := a.Replicas.Current(ctx, g.ID())
	if err != nil || state.Job(id) == nil || state.Job(id).Archive && state.AwaitsChain() {
		return false
	}
	go func() {
		defer cancel()
		for backoff.Sleep(ctx, watchInterval) && a.stillWanted(g, id) {
		}
	}()
	job := *state.Job(id)
	err = a.copy(ctx, g.ID(), state, &job)
	if err == nil || ctx.Err() != nil || errors.Is(err, errcode.Conflict) {
		return false
	}
	a.failures.Add(1)
	a.Logger.Warn("copying a log failed", "log", g.ID(), "to", job.Destination, "error", err)
	why := fmt.Sprintf("%.*s", maxErrorRunes, fmt.Sprintf("copying to %s failed: %v", job.Destination, err))
	// Only the hard cap can trim under an export, and then the export can never finish.
	job.GivenUp = errors.Is(err, errcode.Trimmed) && !job.Archive
	if why != job.Error || job.GivenUp {
		job.Error = why
		_ = a.report(ctx, g.ID(), &job) // If this fails, the next attempt reports again.
	}
	return true
}

// stillWanted reports whether this node still leads the log, and the job has been neither replaced nor cancelled.
func (a *Archiver) stillWanted(g *raftnode.Group, id uint64) bool {
	_, state, err := a.Replicas.Get(g.ID())
	return err == nil && g.Leader() == a.Self && state.Job(id) != nil
}

func (a *Archiver) report(ctx context.Context, log tlog.ID, job *logstate.Job) error {
	_, err := a.Logs.ChangeLog(ctx, log, &logstate.Op{Report: job})
	return err
}

// begin commits where a job writes, and under what name.
func (a *Archiver) begin(ctx context.Context, p series.Part, job *logstate.Job, to archive.Location) error {
	// A rotation starts the job before the catalogue has renamed the log.
	if err := a.Series.Sync(ctx, p); err != nil {
		return err
	}
	if job.URL == "" && a.Catalog.ClusterVersion() >= 2 {
		job.Sealing = newSealing(p, job)
	}
	job.URL = to.String()
	job.Parts, job.Copied = 0, tlog.Position{}
	job.Path, _ = a.Catalog.Path(p.ID)
	job.Error = ""
	return a.report(ctx, p.ID, job)
}

func (a *Archiver) copy(ctx context.Context, log tlog.ID, state *logstate.State, job *logstate.Job) error {
	root, err := a.resolve(job.Destination)
	if err != nil {
		return err
	}
	part := series.Part{ID: log, State: state}
	to := root.ForJob(a.origin(log), job.ID)
	if job.URL != to.String() { // This is the first attempt, or the last leader had another default root.
		if err := a.begin(ctx, part, job, to); err != nil {
			return err
		}
	}
	// An attempt that was killed could not remove its uploads, and a job that keeps failing would pile them up.
	if err := to.Sweep(ctx); err != nil {
		return err
	}
	description := archive.Description{
		Cluster: a.Cluster, Log: uint64(log), Path: job.Path,
		Mode: state.Attrs.Mode, UID: state.Attrs.UID, GID: state.Attrs.GID, First: job.First, End: job.End,
	}
	from := archive.Progress{Parts: job.Parts, Next: job.Copied}
	if job.Sealing != nil {
		describeSealing(&description, job, root)
		from.Hashes = string(job.Sealing.Hashes)
	}
	source := a.Source.OpenUnheld(log, state, false)
	defer source.FreeChunk()
	read := func(ctx context.Context, record uint64) ([]tlog.Run, error) {
		if g, _, err := a.Replicas.Get(log); err == nil {
			g.Log().Evict(source.Passed())
		}
		return source.Read(ctx, tlog.AtRecord(record))
	}
	save := func(p archive.Progress) error {
		job.Parts, job.Copied = p.Parts, p.Next
		changeSealing(job, func(s *logstate.Sealing) { s.Hashes = []byte(p.Hashes) })
		job.Error = ""
		return a.report(ctx, log, job)
	}
	made, err := archive.Copy(ctx, to, description, from, read, save)
	if err != nil {
		return err
	}
	return a.finish(ctx, part, *job, to, made)
}

// finish commits that a job is done. It changes only its own copy of the job, so that a failure can be reported with the job's progress.
func (a *Archiver) finish(ctx context.Context, p series.Part, job logstate.Job, at archive.Location, made archive.Summary) error {
	job.Manifest = made.Manifest[:]
	job.Copied = job.End
	job.Error = ""
	changeSealing(&job, func(s *logstate.Sealing) {
		s.Hashes = nil
		s.Name, s.LastTime, s.Digest = at.Name(), lastTime(p.State), made.Digest[:]
	})
	if job.Archive {
		a.Linker.PassOn(ctx, p, &job)
	}
	return a.report(ctx, p.ID, &job)
}
