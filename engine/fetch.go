package engine

import (
	"context"
	"errors"
	"sync"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	minChunkBytes = 64 << 10
	maxChunkBytes = 1 << 20
)

var buffers = sync.Pool{New: func() any { return &tlog.Buffer{} }}

func borrowBuffer() *tlog.Buffer { return buffers.Get().(*tlog.Buffer) }

var (
	errBehind  = errors.New("the replica does not have the record yet")
	errDropped = errors.New("the replica no longer has the record")
)

// readHere reads from this node's segments or, if asked to, from the archive.
func (e *Engine) readHere(ctx context.Context, q query, buffer *tlog.Buffer) (reply, error) {
	g, state, err := e.replica(q.Log)
	if err != nil {
		return reply{}, err
	}
	if !state.Holds(q.Seek) {
		return reply{}, errBehind
	}
	buffer.Next = q.Hint
	err = g.Log().Read(q.Seek, state.Next.Record, q.MaxBytes, buffer)
	if _, damaged := errors.AsType[*tlog.DamageError](err); damaged {
		e.host.RepairSoon(g.Log(), err)
		return reply{}, errcode.Damaged.New("on %s, %v", e.identity.Name, err)
	}
	switch {
	case len(buffer.Runs) > 0:
		return reply{runs: buffer.Runs, Hint: buffer.Next}, nil
	case q.Archive && state.Phase == logstate.Archived:
		return e.readArchive(ctx, q, state)
	}
	return reply{}, errDropped
}

func (e *Engine) openArchive(ctx context.Context, log ID, state *logstate.State) (*archive.Reader, error) {
	if reader, ok := e.archives.Get(log); ok {
		return reader, nil
	}
	job := state.ArchiveJob()
	at, err := e.roots.Resolve(job.URL)
	if err != nil {
		return nil, err
	}
	reader, err := archive.Open(ctx, at, job.Manifest, e.archiveCache)
	if err == nil {
		e.archives.Add(log, reader)
	}
	return reader, err
}

func (e *Engine) readArchive(ctx context.Context, q query, state *logstate.State) (r reply, err error) {
	if err := state.CheckStart(q.Seek); err != nil { // the archive would answer with its first record
		return r, err
	}
	reader, err := e.openArchive(ctx, q.Log, state)
	if err == nil {
		r.runs, err = reader.Read(ctx, q.Seek, q.MaxBytes)
	}
	switch {
	case errors.Is(err, archive.ErrDamaged) || err == nil && len(r.runs) == 0:
		return r, errcode.Damaged.New("cannot read the archive: %v", err)
	case err != nil:
		return r, errcode.Unavailable.New("cannot read the archive: %v", err)
	}
	return r, nil
}

// fetch returns some records from the one sought, which state shows that the log has reached.
// Committed records never change, so any copy will do: this node's, the archive, or another node's.
func (e *Engine) fetch(ctx context.Context, q query, state *logstate.State, buffer *tlog.Buffer) (r reply, err error) {
	if r, err = e.readHere(ctx, q, buffer); err == nil {
		return r, nil
	}
	ctx, cancel := e.timed(ctx)
	defer cancel()
	err = e.retry(ctx, func() (err error) {
		if r, err = e.fetchAnywhere(ctx, q, state, buffer); !transient(err) {
			return err
		}
		// The log may have been trimmed, archived or deleted meanwhile.
		fresh, refusal := e.logState(ctx, q.Log)
		if refusal == nil {
			state, refusal = fresh, fresh.CheckStart(q.Seek)
		}
		if refusal != nil {
			return refusal
		}
		return err
	})
	if errors.Is(err, errcode.Damaged) || errors.Is(err, errcode.Unavailable) && state.Phase == logstate.Archived {
		err = e.refused(q.Log, err)
	}
	return r, err
}

// fetchAnywhere tries each source once. Its error is final only if no source might do better later.
func (e *Engine) fetchAnywhere(ctx context.Context, q query, state *logstate.State, buffer *tlog.Buffer) (r reply, err error) {
	var final, passing error
	if state.Phase == logstate.Archived {
		if r, final = e.readArchive(ctx, q, state); final == nil {
			return r, nil
		}
		_, reached := e.archives.Get(q.Log)
		q.Archive = !reached // a file:// root may be one that only some nodes have
	}
	nodes, err := e.liveReplicas(q.Log)
	for _, node := range nodes {
		switch r, err = e.ask(ctx, node, methodRead, q, buffer); {
		case err == nil && len(r.runs) > 0:
			return r, nil
		case transient(err):
			passing = err
		case final == nil:
			final = err
		}
	}
	if final != nil && (passing == nil || state.Phase == logstate.Archived) {
		return r, final
	}
	if passing != nil {
		err = passing
	}
	return r, err
}

// locate returns the position of the record sought, or the log's end if it has not reached it.
func (e *Engine) locate(ctx context.Context, log ID, state *logstate.State, seek tlog.Seek) (tlog.Position, error) {
	switch err := state.CheckStart(seek); {
	case err != nil:
		return tlog.Position{}, err
	case !state.Holds(seek):
		return state.Next, nil
	case seek == tlog.AtRecord(state.First.Record):
		return state.First, nil
	}
	buffer := borrowBuffer()
	defer buffers.Put(buffer)
	r, err := e.fetch(ctx, query{Log: log, Seek: seek, MaxBytes: 1}, state, buffer)
	if err != nil {
		return tlog.Position{}, err
	}
	return r.runs[0].Start, nil
}
