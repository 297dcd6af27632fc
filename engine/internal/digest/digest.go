// Package digest computes the SHA-256 of closed logs, on their leaders and in the background.
//
// Its one lock lets one log be hashed at a time, a chunk at a turn. So digests take at most one
// processor from the appends, and a small log does not wait for a large one.
package digest

import (
	"context"
	"crypto/sha256"
	"errors"
	"log/slog"
	"sync"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/replica"
	"github.com/tlogfs/tlogfs/tlog"
)

// Logs commits digests.
type Logs interface {
	ChangeLog(ctx context.Context, log tlog.ID, op *logstate.Op) (uint64, error)
}

// Source reads the records to hash.
type Source interface {
	OpenUnheld(log tlog.ID, state *logstate.State, local bool) *fetcher.Cursor
}

// Digester computes the digests of the logs that this node leads.
type Digester struct {
	Logs     Logs
	Replicas *replica.Set
	Source   Source
	Logger   *slog.Logger

	turn sync.Mutex
}

// Attempt computes and commits a log's digest. It reports whether that failed, and so should pause before the next attempt.
func (d *Digester) Attempt(ctx context.Context, log tlog.ID) (failed bool) {
	state, err := d.Replicas.Current(ctx, log)
	if err != nil || !state.DigestIsDue() {
		return false
	}
	digest := state.WantedDigest()
	if digest.Sum, err = d.sum(ctx, log, state); err == nil {
		_, err = d.Logs.ChangeLog(ctx, log, &logstate.Op{Digest: digest})
	}
	if err == nil || ctx.Err() != nil || !d.stillDue(log) {
		return false
	}
	if errors.Is(err, errcode.Damaged) {
		d.Logger.Warn("cannot compute a log's digest", "log", log, "error", err)
	}
	return true
}

func (d *Digester) stillDue(log tlog.ID) bool {
	_, state, err := d.Replicas.Get(log)
	return err == nil && state.DigestIsDue()
}

func (d *Digester) sum(ctx context.Context, log tlog.ID, state *logstate.State) ([]byte, error) {
	cursor := d.Source.OpenUnheld(log, state, false)
	defer cursor.FreeChunk()
	hash := sha256.New()
	for next := state.First.Record; next < state.Next.Record; {
		if ctx.Err() != nil || !d.stillDue(log) {
			return nil, context.Canceled
		}
		runs, err := cursor.Read(ctx, tlog.AtRecord(next))
		if err != nil {
			return nil, err
		}
		d.turn.Lock()
		for i := range runs {
			hash.Write(runs[i].Data)
		}
		d.turn.Unlock()
		next = runs[len(runs)-1].End().Record
	}
	return hash.Sum(nil), nil
}
