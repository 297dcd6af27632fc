package engine

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/internal/offline"
	"github.com/tlogfs/tlogfs/engine/meta"
)

type (
	// Finding is something that an operator should know about a log: its Path, and a Text.
	Finding = meta.Finding
	// Report is the outcome of Verify: how many Logs and Bytes were checked, and the Findings.
	Report = meta.Report
)

// Verify checks every checksum in the data directory of a stopped node. Like a start, it first finishes recovery from a crash.
func Verify(ctx context.Context, dir string) (Report, error) { return offline.Verify(ctx, dir) }

// Recover turns the data directory of a stopped node into a cluster of one, after a majority has been lost for good
// or the directory has been damaged. It rebuilds an unusable state.db from the segments.
// Of each log it takes the replica that is furthest on, there or in the other survivors' directories. It returns
// what is lost or uncertain, and changes nothing unless commit is set. If it is interrupted it can be run again.
func Recover(ctx context.Context, dir string, others []string, commit bool) ([]Finding, error) {
	return offline.Recover(ctx, dir, others, commit)
}
